"""Metrics from a tally, which holds `matches/N` and perhaps `pixels/N` for each evaluation N."""

from statistics import fmean

import numpy as np
import torch
from torch import Tensor

from pointflow.records import Metrics
from pointflow.tasks.detection3d.precision import class_scores
from pointflow.tasks.task import Tally

_MEANS = {"map25": "ap25", "map50": "ap50", "ar25": "ar25", "ar50": "ar50"}


def overlaps(truth: Tensor, predicted: Tensor, classes: int) -> np.ndarray:
    """(2, classes): the pixels of each intersection and union. A true label of -1 is left out."""
    truth, predicted = truth[truth >= 0], predicted[truth >= 0]
    both, true, found = (
        each.bincount(minlength=classes) for each in (truth[truth == predicted], truth, predicted)
    )
    return torch.stack([both, true + found - both]).cpu().numpy()


def each_evaluation(tally: Tally) -> list[Metrics]:
    evaluations = []
    for number in _numbers(tally):
        classes = class_scores(tally[f"matches/{number}"]).values()
        # A validation set may happen to hold no box.
        metrics = {
            name: fmean([each[key] for each in classes] or [0]) for name, key in _MEANS.items()
        }
        if f"pixels/{number}" in tally:
            intersections, unions = tally[f"pixels/{number}"]
            metrics["image_miou"] = fmean(intersections[unions > 0] / unions[unions > 0])
        evaluations.append(metrics)
    return evaluations


def by_class(tally: Tally) -> dict[int, Metrics]:
    evaluations = [class_scores(tally[f"matches/{number}"]) for number in _numbers(tally)]
    return {label: mean_of([each[label] for each in evaluations]) for label in evaluations[0]}


def mean_of(evaluations: list[Metrics]) -> Metrics:
    return {name: fmean(each[name] for each in evaluations) for name in evaluations[0]}


def _numbers(tally: Tally) -> range:
    return range(sum(key.startswith("matches/") for key in tally))
