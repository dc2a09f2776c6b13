"""The work that each worker of a team runs, whether in this process or on Ray."""

import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import safetensors.torch
import torch
from torch import nn

from pointflow.data.shards import Shards
from pointflow.records import Facts, Run
from pointflow.storage import json_digest
from pointflow.tasks.task import Task, Weights
from pointflow.training.events import Notify
from pointflow.training.loop import Loop
from pointflow.training.model_folder import SavedModel
from pointflow.training.team import Team


@dataclass(frozen=True)
class TrainingJob:
    task: Task
    shards: Shards
    parent: SavedModel | None
    checkpoints: Path
    attempt: str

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
        model = initial_model(task, self.parent, run.seed)
        path = self.checkpoints / checkpoint
        return Loop(task, model, self.shards, run, path, team, notify).fit()


def initial_model(task: Task, parent: SavedModel | None, seed: int) -> nn.Module:
    """A follow-up starts from its parent's run of the same seed, or else from the first."""
    torch.manual_seed(seed)
    model = task.build_model()
    if parent:
        runs = parent.card.runs
        run = next((run for run in runs if run.seed == seed), runs[0])
        task.inherit(model, parent.weights(run), parent.card.facts | run.facts)
    else:
        task.start(model)
    return model
