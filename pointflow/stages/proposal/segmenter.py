"""The voxel, the model and the schedule for labelled scenes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from pointflow.data.scans.spacing import is_placed, spacing
from pointflow.data.scans.tiling import localise
from pointflow.data.scenes.voxels import voxelise
from pointflow.errors import InputError
from pointflow.stages.proposal.budget import Budget
from pointflow.stages.proposal.draft import Noted


class _Recipe(NamedTuple):
    model: Noted
    crop: int  # points
    work: float  # core-seconds to train on a crop, with its share of the validation


_THIN = {"widths": [32, 64, 128, 256], "decoder_depths": [1, 0, 0, 0]}
_ON_CPU = _Recipe(Noted({"name": "point_transformer", **_THIN}, "thin, for a CPU"), 4096, 0.085)
_ON_GPU = _Recipe(Noted("point_transformer", "the paper's size"), 16_384, 0.67)

_EPOCHS, _FEWEST_EPOCHS = 150, 8
_ENOUGH_CROPS = 50_000  # in a training
_FEWEST_CROPS = 32  # in an epoch, as the task has it
_WINDOW = 2**17  # points of a scan, from which its spacing is measured
_CONTEXT = 10  # Metres: a crop reaches this far, or a fifth of a smaller scan's width.
_VOXEL = 1.15  # in spacings: a voxel's points share one prediction, so it holds one or two
_LAYERS = 3  # The most surfaces above a place on the map, on average.


@dataclass(frozen=True)
class Glimpse:
    """All of a training scan's points, or some runs of them."""

    name: str
    xyz: np.ndarray  # (N, 3) float32, finite, in metres
    points: int  # of the whole scan

    @classmethod
    def of(cls, name: str, xyz: np.ndarray, share: float = 1.0, unit: float = 1.0) -> "Glimpse":
        xyz = xyz[is_placed(xyz)]
        return cls(name, localise(xyz, unit)[1], round(len(xyz) / share))

    @property
    def sides(self) -> np.ndarray:
        """On the map. Not the full extent, which one stray point would decide."""
        some = self.xyz[:: 1 + len(self.xyz) // _WINDOW, :2]
        return np.ptp(np.quantile(some, [0.05, 0.95], axis=0), axis=0) / 0.9

    @cached_property
    def extent(self) -> np.ndarray:
        """(3,), of all but the outermost points."""
        some = self.xyz[:: 1 + len(self.xyz) // _WINDOW]
        return np.ptp(np.quantile(some, [0.01, 0.99], axis=0), axis=0)

    @property
    def is_whole(self) -> bool:
        return self.points == len(self.xyz)

    @cached_property
    def window(self) -> np.ndarray:
        """A compact part."""
        gaps = np.abs(self.xyz[:, :2] - self.xyz[len(self.xyz) // 2, :2]).max(axis=1)
        return self.xyz[gaps.argsort(kind="stable")[:_WINDOW]].astype(np.float64)

    def spacing(self) -> float | None:
        found = spacing(self.window)
        if found is None:
            return None
        if self.is_whole:
            return found.surface
        # A run of a shuffled file is far sparser than the file.
        return min(found.surface, math.sqrt(_LAYERS * self.sides.prod() / self.points))

    def voxels(self, size: float) -> float:
        """Of the whole scan. Runs that were skipped may lie in the same voxels as the others."""
        scaled = len(voxelise(self.xyz, size).counts) * self.points / len(self.xyz)
        return scaled if self.is_whole else min(scaled, 1 + _LAYERS * self.sides.prod() / size**2)


class Segmenter:
    def __init__(self, scans: Sequence[Glimpse], budget: Budget) -> None:
        self.budget, self.recipe = budget, _ON_GPU if budget.gpus else _ON_CPU
        self.voxel = self._voxel(scans)
        voxels = sum(scan.voxels(self.voxel.value) for scan in scans)
        self._crops_a_point = voxels / sum(scan.points for scan in scans) / self.recipe.crop

    @property
    def most_points(self) -> float:
        """That can be trained on for a few epochs in the time."""
        crops = self.budget.work / self.recipe.work / _FEWEST_EPOCHS
        return max(crops, 10 * _FEWEST_CROPS) / self._crops_a_point

    def experiment(self, points: float, scans: int) -> tuple[dict[str, Any], float]:
        """The settings for that much training data, and the training's seconds."""
        crops = max(points * self._crops_a_point + scans / 2, _FEWEST_CROPS, scans)
        work = crops * self.recipe.work
        # What counts is the crops, so much data needs fewer epochs.
        usual = int(np.clip(_ENOUGH_CROPS / crops, _FEWEST_EPOCHS, _EPOCHS))
        epochs, seconds = self.budget.schedule(work, usual)
        batch = 4 * max(1, self.budget.gpus)
        return {
            "model": self.recipe.model,
            "sampling": {"voxel": self.voxel, "points": Noted(self.recipe.crop, "in a crop")},
            "loss": {"lovasz": 1},
            "train": {"epochs": epochs, "batch": batch, "lr": 0.005, "weight_decay": 0.05},
        }, seconds

    def _voxel(self, scans: Sequence[Glimpse]) -> Noted:
        spacings = [found for scan in scans if (found := scan.spacing())]
        if not spacings:
            raise InputError("No training scan has two different points. Export them again.")
        fitting = _VOXEL * np.median(spacings)
        reach = min(_CONTEXT, np.median([scan.sides.max() for scan in scans]) / 5)
        least = reach * math.sqrt(math.pi / self.recipe.crop)
        if fitting >= least:
            return Noted(float(f"{fitting:.2g}"), "metres, from the points' spacing")
        return Noted(float(f"{least:.2g}"), f"metres, so that a crop reaches about {reach:.2g} m")
