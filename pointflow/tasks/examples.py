"""Test samples to look at, as data: the truth, the prediction and where they differ."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, compress, product
from typing import Any, NamedTuple

import numpy as np

from pointflow.tasks.figures import Outline

# Labels that are no class.
UNLABELLED, WRONG, MISSED = -1, -2, -3

SHOWN_SCENES, SHOWN_SHAPES = 4, 8
SHOWN_POINTS = 24_000

_SIGNS = np.array(list(product((-0.5, 0.5), repeat=3)))
_EDGES = [pair for pair in combinations(range(8), 2) if (pair[0] ^ pair[1]).bit_count() == 1]


@dataclass(frozen=True)
class Panel:
    caption: str
    labels: np.ndarray | None = None  # of each point
    outlines: Sequence[Outline] = ()


@dataclass(frozen=True)
class View:
    """Panels side by side, on one backdrop."""

    backdrop: np.ndarray  # (N, 3) points with z up, or (H, W, 3) uint8 pixels
    panels: list[Panel]


@dataclass(frozen=True)
class Example:
    name: str
    note: str  # what went wrong, in a few words
    classes: list[str]
    views: list[View]


class Worst:
    """A part of a tally: the few items with the largest errors. Of equals, the first."""

    def __init__(self, most: int, found: Iterable[tuple[float, Any]]) -> None:
        self.most, self.found = most, sorted(found, key=lambda pair: -pair[0])[:most]

    def __add__(self, other: "Worst") -> "Worst":
        return Worst(self.most, self.found + other.found)

    @property
    def items(self) -> list[Any]:
        return [item for _, item in self.found]


class Mistakes(NamedTuple):
    false: np.ndarray  # of each found box
    missed: np.ndarray  # of each true box

    @classmethod
    def of(cls, overlaps: np.ndarray, least: float) -> "Mistakes":
        """From (found, true) IoUs, most confident first, which are 0 where the classes differ."""
        false, missed = np.ones(overlaps.shape[0], bool), np.ones(overlaps.shape[1], bool)
        for found, row in enumerate(overlaps):
            if (free := row * missed).max(initial=0) >= least:
                false[found] = missed[free.argmax()] = False
        return cls(false, missed)

    @property
    def total(self) -> int:
        return int(self.false.sum() + self.missed.sum())

    @property
    def note(self) -> str:
        return f"{self.missed.sum()} of {len(self.missed)} missed, {self.false.sum()} false"

    def panels(self, true: Sequence[Outline], found: Sequence[Outline], rule: str) -> list[Panel]:
        errors = [replace(each, label=MISSED) for each in compress(true, self.missed)]
        errors += [replace(each, label=WRONG) for each in compress(found, self.false)]
        outlines = {"Truth": true, "Prediction": found, f"Errors {rule}": errors}
        return [Panel(caption, outlines=each) for caption, each in outlines.items()]


def shape_example(row: dict[str, Any], classes: list[str], true: int, predicted: int) -> Example:
    xyz, right = row["xyz"][: SHOWN_POINTS // 2], true == predicted
    panels = [
        Panel(f"Truth: {classes[true]}", np.full(len(xyz), true)),
        Panel(f"Prediction: {classes[predicted]}", np.full(len(xyz), true if right else WRONG)),
    ]
    note = "right, narrowly" if right else f"{classes[true]} taken for {classes[predicted]}"
    return Example(row["name"], note, classes, [View(xyz, panels)])


def scan_example(
    name: str, xyz: np.ndarray, classes: list[str], truth: np.ndarray, predicted: np.ndarray
) -> Example:
    wrong = (truth >= 0) & (truth != predicted)
    note = f"{wrong.sum():,} of {(truth >= 0).sum():,} points wrong"
    # A ceiling would hide its room.
    hidden = np.isin(truth, [label for label, each in enumerate(classes) if each == "ceiling"])
    shown = np.flatnonzero(~hidden | hidden.all())
    shown = np.random.default_rng(0).choice(shown, min(len(shown), SHOWN_POINTS), replace=False)
    labels = {"Truth": truth, "Prediction": predicted, "Errors": np.where(wrong, WRONG, UNLABELLED)}
    panels = [Panel(caption, each[shown]) for caption, each in labels.items()]
    return Example(name, note, classes, [View(xyz[shown], panels)])


def box_edges(boxes: np.ndarray) -> np.ndarray:
    """(K, 7) centres, sizes and yaws -> (K, 12, 2, 3): both ends of each edge."""
    x, y, z = np.moveaxis(boxes[:, None, 3:6] * _SIGNS, -1, 0)
    cos, sin = np.cos(boxes[:, 6:]), np.sin(boxes[:, 6:])
    corners = boxes[:, None, :3] + np.stack([cos * x - sin * y, sin * x + cos * y, z], axis=-1)
    return corners[:, np.array(_EDGES)]
