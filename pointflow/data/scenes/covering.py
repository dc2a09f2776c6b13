"""Overlapping crops that reach every point of a scene, a bounded patch at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from pointflow.data.scenes.crops import Cropper
from pointflow.data.scenes.scene import Points, Scene, take
from pointflow.data.scenes.voxels import squared_distances

# Each crop looks through its whole patch, so a patch may hold only so many crops' worth of points.
_CROPS_IN_A_PATCH = 32
_MOST_PATCH_POINTS = 2**22
# With `blend`, a point must lie this far inside some crop, as a share of its squared radius.
_INNER = 0.8


class Patch(NamedTuple):
    scene: Scene
    tiles: range

    @property
    def size(self) -> int:
        return self.scene.sizes[self.tiles].sum()

    def read(self, cropper: Cropper, margin: float) -> tuple[Points, int]:
        """Its own points and then those within `margin` of it, and how many are its own."""
        boxes = self.scene.boxes[:, self.tiles]
        near = np.zeros(len(self.scene.tiles), bool)
        for low, high in zip(*boxes, strict=True):
            near |= self.scene.gaps(low, high).max(axis=1) <= margin
        near[self.tiles] = False
        points = self.scene.read([*self.tiles, *np.flatnonzero(near)], cropper.columns)
        low, high, xyz = boxes[0].min(axis=0) - margin, boxes[1].max(axis=0) + margin, points["xyz"]
        kept = np.flatnonzero(((xyz >= low) & (xyz <= high)).all(axis=1))
        return take(points, kept), self.size


def patches(scene: Scene, cropper: Cropper) -> list[Patch]:
    most = min(_CROPS_IN_A_PATCH * cropper.points * cropper.density, _MOST_PATCH_POINTS)
    # In k-d order, a run of a power of two is a box.
    step, count = 2 ** int(np.log2(max(1, most / scene.sizes.mean()))), len(scene.tiles)
    return [Patch(scene, range(start, min(start + step, count))) for start in range(0, count, step)]


def cover(
    xyz: np.ndarray, wanted: np.ndarray, cropper: Cropper, blend: bool, random: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The shuffled points, the centre and the points' weights of each crop.

    Each is centred on the least covered of the `wanted` points. With `blend`, none of those is left
    at the rims of crops, and weights fall towards the rim, so that no seam shows.
    """
    priority = np.where(wanted, random.uniform(0, 1e-3, len(xyz)), np.inf).astype(np.float32)
    waiting = wanted.copy()
    while waiting.any():
        first = np.where(waiting, priority, np.inf).argmin() if blend else priority.argmin()
        centre = xyz[first]
        if cropper.column:
            inside = cropper.in_column(xyz, centre)
            kept = inside[cropper.lowest(random.random(len(inside)) - waiting[inside])]
            rim = np.zeros(len(kept), np.float32)
        else:
            squares = squared_distances(xyz, centre)
            squares[first] = -1e-30  # in its own crop, however many points coincide with it
            kept = cropper.lowest(squares)
            rim = squares[kept] / (squares[kept].max() or 1) * (len(kept) < len(xyz))
        centrality = np.square(1 - rim)
        priority[kept] += centrality
        waiting[kept[rim <= _INNER] if blend else kept] = False
        order = random.permutation(len(kept))
        yield kept[order], centre, centrality[order] if blend else np.ones(len(kept), np.float32)
