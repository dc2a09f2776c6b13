"""COCO's twelve figures, by faster-coco-eval."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from pointflow.data.images.annotated import Annotations
from pointflow.records import Metrics
from pointflow.tasks.detection2d.detections import Found

# In the order of the library's `stats`
FIGURES = (
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"),
)
_THRESHOLDS = np.arange(1, 20) / 20


class Outcome(NamedTuple):
    row: int  # within a split, rows rise with the images' ids
    truth: Annotations
    found: Found


class Scores:
    def __init__(self, outcomes: Sequence[Outcome], classes: list[str]) -> None:
        # Ties in score go to the earlier image, so the order must not depend on the workers.
        outcomes = sorted(outcomes, key=lambda outcome: outcome.row)
        truth = [each.truth for each in outcomes]
        evaluation = COCOeval_faster(
            _index(
                [_entries(each, area=each.areas, iscrowd=each.crowds) for each in truth], classes
            ),
            _index([_detected(each.found) for each in outcomes], classes),
            "bbox",
        )
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
        self.classes, self._figures = classes, evaluation.stats
        # (IoU, recall, class), for objects of any size and 100 detections
        self._precision = evaluation.eval["precision"][..., 0, -1]
        self._scores = evaluation.eval["scores"][..., 0, -1]
        self._present = np.flatnonzero(self._precision[0, 0] >= 0)
        self._recalls = evaluation.params.recThrs
        labels = np.concatenate([each.labels[~each.crowds] for each in truth])
        self._objects = np.bincount(labels, minlength=len(classes))

    @property
    def metrics(self) -> Metrics:
        """Without the figures that have no ground truth, which the library gives as -1."""
        figures = zip(FIGURES, self._figures, strict=True)
        return {name: float(value) for name, value in figures if value >= 0}

    @property
    def per_class(self) -> dict[str, Metrics]:
        return {
            self.classes[label]: {
                "ap": float(self._precision[:, :, label].mean()),
                "ap50": float(self._precision[0, :, label].mean()),
                "objects": int(self._objects[label]),
            }
            for label in self._present
        }

    @property
    def curve(self) -> np.ndarray:
        """(101, 2): recall, and the classes' mean precision at an IoU of 0.5."""
        return np.c_[self._recalls, self._precision[0][:, self._present].mean(axis=1)]

    def best_threshold(self) -> float | None:
        """The score that gives the best mean F1 of the classes, at an IoU of 0.5."""
        precision, scores = (each[0][:, self._present] for each in (self._precision, self._scores))
        recall = self._recalls[:, None]
        f1 = 2 * precision * recall / (precision + recall).clip(min=1e-9)
        reached = [(scores >= threshold).sum(axis=0) for threshold in _THRESHOLDS]
        means = [f1[(each - 1).clip(min=0), np.arange(len(each))].mean() for each in reached]
        # The highest of equals, since false detections below the last true one go uncounted.
        return float(max(zip(means, _THRESHOLDS, strict=True))[1]) if max(means) else None


def _detected(found: Found) -> list[dict[str, Any]]:
    return _entries(found, area=found.boxes[:, 2] * found.boxes[:, 3], score=found.scores)


def _entries(image: Annotations | Found, **columns: np.ndarray) -> list[dict[str, Any]]:
    columns |= {"bbox": image.boxes, "category_id": image.labels}
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _index(by_image: list[list[dict[str, Any]]], classes: list[str]) -> COCO:
    annotations: list[dict[str, Any]] = []
    for number, entries in enumerate(by_image):
        for entry in entries:
            # From 1: the library takes a match with the id 0 for no match.
            entry.update(id=len(annotations) + 1, image_id=number)
            annotations.append(entry)
    images, categories = ([{"id": i} for i in range(len(each))] for each in (by_image, classes))
    return COCO({"images": images, "categories": categories, "annotations": annotations})
