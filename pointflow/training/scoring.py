"""Runs a task's scoring over the team, so that each sample counts once."""

from collections.abc import Callable
from functools import reduce

import numpy as np
import torch
from torch import nn

from pointflow.data.shards import Shards
from pointflow.tasks.task import Tally, Task, merge
from pointflow.training.team import Team


@torch.no_grad()
def score(
    task: Task,
    model: nn.Module,
    shards: Shards,
    samples: np.ndarray,
    team: Team,
    testing: bool,
    on_batch: Callable[[int, int], None] = lambda done, total: None,
) -> Tally:
    """The batches are cut before they are dealt, so they are the same for a team of any size."""
    model.eval()
    # Validation takes the training batch, since `evaluate` settings must not change training.
    size = task.experiment.evaluate.batch if testing else _pass_size(task, team)
    starts = np.array_split(np.arange(0, len(samples), size), team.size)[team.rank]
    tally: Tally = {}
    for done, start in enumerate(starts, start=1):
        merge(tally, task.tally(model, shards, samples[start : start + size], team.device, testing))
        on_batch(done, len(starts))
    return reduce(merge, team.gather(tally))


def _pass_size(task: Task, team: Team) -> int:
    return task.experiment.train.batch // (team.size * task.experiment.train.accumulate)
