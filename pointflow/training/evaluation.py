"""The job that tests each seed of a saved model, and measures what it costs to run."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch

from pointflow.data.shards import Shards
from pointflow.records import Run
from pointflow.tasks.task import Tally
from pointflow.training.events import Notify, Progress
from pointflow.training.hardware import device_name, peak_bytes
from pointflow.training.model_folder import SavedModel
from pointflow.training.scoring import score
from pointflow.training.stopwatch import Stopwatch
from pointflow.training.team import Team


class Tested(NamedTuple):
    tally: Tally
    per_second: float  # on one device
    peak_bytes: int
    hardware: str


@dataclass(frozen=True)
class EvaluationJob:
    saved: SavedModel
    shards: Shards

    def __call__(self, team: Team, notify: Notify) -> list[Tested]:
        return [self._test(run, team, notify) for run in self.saved.card.runs]

    @torch.no_grad()
    def _test(self, run: Run, team: Team, notify: Notify) -> Tested:
        def on_batch(done: int, total: int) -> None:
            notify(Progress(run.seed, done, total))

        task, model = self.saved.task(run), self.saved.model(run).to(team.device)
        samples, watch = task.test_samples(self.shards), Stopwatch(team.device)
        if rehearsal := task.rehearsal(model, self.shards, team.device):
            watch.time(rehearsal.run)
        else:
            model.forward = partial(watch.time, model.forward)
        tally = score(task, model, self.shards, samples, team, testing=True, on_batch=on_batch)
        count = rehearsal.samples * team.size if rehearsal else task.inferred(tally, len(samples))
        seconds, peaks = zip(*team.gather((watch.seconds, peak_bytes(team.device))), strict=True)
        return Tested(tally, count / sum(seconds), max(peaks), device_name(team.device))
