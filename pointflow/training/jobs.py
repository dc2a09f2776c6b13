"""The work that each worker of a team runs, whether in this process or on Ray."""

import re
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import safetensors.torch
import torch
from torch import nn

from pointflow.data.shards import Shards
from pointflow.errors import InputError
from pointflow.records import Facts, Run
from pointflow.storage import Location, json_digest
from pointflow.tasks.task import Task, Weights
from pointflow.training.checkpoints import snapshot
from pointflow.training.events import Job, Notify, Outcome
from pointflow.training.loop import Loop
from pointflow.training.model_folder import SavedModel
from pointflow.training.team import Team

# What torch, CUDA and its libraries say in a plain RuntimeError.
_CPU_FULL = "can't allocate memory"
_GPU_FULL = re.compile("error: out of memory|_STATUS_ALLOC_FAILED")


@dataclass(frozen=True)
class TrainingJob:
    task: Task
    shards: Shards
    parent: SavedModel | None
    checkpoints: Location
    attempt: str
    published: dict[int, bytes] = field(default_factory=dict)  # see `published_starts`

    def __call__(self, team: Team, notify: Notify) -> list[tuple[Run, bytes]]:
        """Each seed's record, and its weights as a safetensors file."""
        trained = []
        for number, seed in enumerate(self.task.experiment.all_seeds):
            run = Run(id=f"{self.attempt}-{seed}", seed=seed, started_ms=time.time_ns() // 10**6)
            run.facts = self.task.run_facts(self.shards, number)
            run.facts |= self.task.with_facts(run.facts).tune(partial(self._try, run, team), seed)
            run, weights = self._fit(run, run.weights_file, team, notify)
            trained.append((run, safetensors.torch.save(weights)))
        return trained

    def _try(self, run: Run, team: Team, facts: Facts) -> Run:
        trial = run.model_copy(update={"facts": run.facts | facts}, deep=True)
        file = f"trial-{json_digest(facts)[:16]}-{run.weights_file}"
        return self._fit(trial, file, team, lambda event: None)[0]

    def _fit(self, run: Run, checkpoint: str, team: Team, notify: Notify) -> tuple[Run, Weights]:
        task = self.task.with_facts(run.facts)
        model = initial_model(task, self.parent, run.seed, self.published.get(run.seed))
        path = self.checkpoints / checkpoint
        return Loop(task, model, self.shards, run, path, team, notify).fit()


def initial_model(
    task: Task, parent: SavedModel | None, seed: int, published: bytes | None = None
) -> nn.Module:
    """A follow-up starts from its parent's run of the same seed, or else from the first."""
    torch.manual_seed(seed)
    model = task.build_model()
    if parent:
        runs = parent.card.runs
        run = next((run for run in runs if run.seed == seed), runs[0])
        task.inherit(model, parent.weights(run), parent.card.facts | run.facts)
    elif published:
        model.load_state_dict(safetensors.torch.load(published))
    else:
        task.start(model)
    return model


def published_starts(task: Task, shards: Shards) -> dict[int, bytes]:
    """Each seed's starting weights, for workers that can reach neither the hub nor our folders."""
    if not hasattr(task.build_model(), "load_pretrained"):
        return {}
    starts = {}
    for number, seed in enumerate(task.experiment.all_seeds):
        model = initial_model(task.with_facts(task.run_facts(shards, number)), None, seed)
        starts[seed] = safetensors.torch.save(snapshot(model))
    return starts


def run_job(job: Job[Outcome], team: Team, notify: Notify) -> Outcome:
    try:
        return job(team, notify)
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, MemoryError) or _CPU_FULL in str(error):
            device = "The machine"
        elif isinstance(error, torch.OutOfMemoryError) or _GPU_FULL.search(str(error)):
            device = "The GPU"
        else:
            raise
        raise InputError(f"{device} has run out of memory. {memory_advice(job)}") from None


def memory_advice(job: Job[Any]) -> str:
    if isinstance(job, TrainingJob):
        return "Lower train.batch, or raise train.accumulate to take the same steps in parts."
    return "Lower evaluate.batch."
