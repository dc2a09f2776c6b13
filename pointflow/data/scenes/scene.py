"""Some tiles of one scan, found by their boxes and read only when needed."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pointflow.data.shards import Row

Points = dict[str, np.ndarray]  # per-point columns of equal length


@dataclass(frozen=True)
class Scene:
    """A crop never leaves its scene, so scenes of different splits share no point."""

    tiles: Sequence[Row]  # in k-d order; their arrays are views of the shards
    extent: np.ndarray  # (3,) of the whole scan

    @property
    def name(self) -> str:
        return self.tiles[0]["name"]

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array([len(tile["xyz"]) for tile in self.tiles])

    @cached_property
    def labelled(self) -> np.ndarray:
        """Which tiles hold a labelled point."""
        return np.array([tile["label"].max() >= 0 for tile in self.tiles])

    @cached_property
    def boxes(self) -> np.ndarray:
        """(2, T, 3): the low and the high corners."""
        return np.array([[tile[corner] for tile in self.tiles] for corner in ("low", "high")])

    def only(self, kept: np.ndarray) -> Self:
        return replace(self, tiles=[self.tiles[tile] for tile in np.flatnonzero(kept).tolist()])

    def gaps(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """(T, 3): how far each tile lies from a box, along each axis."""
        return np.maximum(self.boxes[0] - high, low - self.boxes[1]).clip(0)

    def read(self, tiles: Iterable[int], columns: Iterable[str]) -> Points:
        rows = [self.tiles[tile] for tile in tiles]
        return {name: np.concatenate([row[name] for row in rows]) for name in columns}


def scenes_of(tiles: Iterable[Row]) -> list[Scene]:
    """One for each scan and split."""
    parts = defaultdict(list)
    extents: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3, np.float32))
    for tile in tiles:
        parts[tile["name"], tile["split"]].append(tile)
        extents[tile["name"]] = np.maximum(extents[tile["name"]], tile["high"])
    return [Scene(part, extents[name]) for (name, _), part in parts.items()]


def take(points: Points, indices: np.ndarray) -> Points:
    return {name: column.take(indices, axis=0) for name, column in points.items()}
