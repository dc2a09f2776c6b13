"""Average precision and recall, as the indoor benchmarks define them."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pointflow import ops
from pointflow.data.detection.batches import Truth

THRESHOLDS = {"25": 0.25, "50": 0.5}


class Matches(NamedTuple):
    """Each box is a detection of every class."""

    scores: np.ndarray  # (C, n) float32
    hits: np.ndarray  # (thresholds, C, n) bool
    objects: np.ndarray  # (C,): the true boxes of each class


def match(boxes: Tensor, scores: Tensor, kept: Tensor, truth: Truth) -> Matches:
    """(B, K, 7) boxes with their (B, K, C) scores, of which the (B, K) `kept` count.

    A detection claims the true box of its class that it overlaps most, taken or not. Of a true
    box's claims above the threshold, the one with the highest score is a hit.
    """
    real, classes = truth.labels >= 0, scores.shape[2]
    ious = ops.box_iou(boxes[:, :, None], truth.boxes[:, None]) * (kept[..., None] & real[:, None])
    labels = truth.labels.clamp(min=0)[:, None].expand_as(ious)  # (B, K, G)

    def among_class(values: Tensor, how: str) -> Tensor:
        return values.new_zeros(scores.shape).scatter_reduce(
            2, labels, values, how, include_self=False
        )

    numbers = torch.arange(ious.shape[2], device=ious.device)
    closest = torch.where(
        ious == among_class(ious, "amax").gather(2, labels), numbers, len(numbers)
    )
    claims = numbers == among_class(closest, "amin").gather(2, labels)

    hits = []
    for threshold in THRESHOLDS.values():
        bids = scores.gather(2, labels).where(claims & (ious > threshold), -torch.inf)
        best, winners = bids.max(dim=1, keepdim=True)
        won = torch.zeros_like(ious).scatter(1, winners, best.isfinite().to(ious.dtype))
        hits.append(among_class(won, "amax")[kept].T > 0)
    objects = torch.bincount(truth.labels[real], minlength=classes)
    return Matches(*(each.cpu().numpy() for each in (scores[kept].T, torch.stack(hits), objects)))


def class_scores(matches: list[Matches]) -> dict[int, dict[str, float]]:
    """AP and the final recall at each threshold, for each class that has a true box."""
    objects, found = np.sum([each.objects for each in matches], axis=0), {}
    for label in np.flatnonzero(objects).tolist():
        ranked = dict(zip(THRESHOLDS, _ranked_hits(matches, label), strict=True))
        totals = {f"ap{name}": _precisions(each).sum() for name, each in ranked.items()}
        totals |= {f"ar{name}": each.sum() for name, each in ranked.items()}
        found[label] = {name: float(total / objects[label]) for name, total in totals.items()}
        found[label]["objects"] = int(objects[label])
    return found


def mean_curve(matches: list[Matches]) -> np.ndarray:
    """(101, 2): recall, and the classes' mean precision at the first threshold."""
    objects, percents = np.sum([each.objects for each in matches], axis=0), np.arange(101)
    curves = []
    for label in np.flatnonzero(objects).tolist():
        precisions = np.r_[_precisions(_ranked_hits(matches, label)[0])[::-1], 0]
        needed = -(-percents * objects[label] // 100)  # hits, to reach each recall
        curves.append(precisions[(needed - 1).clip(0, len(precisions) - 1)])
    return np.c_[percents / 100, np.mean(curves or [0 * percents], axis=0)]


def _ranked_hits(matches: list[Matches], label: int) -> np.ndarray:
    """(thresholds, n), by falling score."""
    scores = np.concatenate([each.scores[label] for each in matches])
    hits = np.concatenate([each.hits[:, label] for each in matches], axis=1)
    return hits[:, np.argsort(-scores, kind="stable")]


def _precisions(hits: np.ndarray) -> np.ndarray:
    """At each hit, from the last: the best precision at that recall or a higher one."""
    ranks = np.flatnonzero(hits) + 1
    return np.maximum.accumulate((np.arange(1, len(ranks) + 1) / ranks)[::-1])
