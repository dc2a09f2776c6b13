"""A random crop of a scene, from as few of its tiles as will do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numba
import numpy as np

from pointflow.data.augment import clipped_normal
from pointflow.data.scenes.scene import Points, Scene, take
from pointflow.data.scenes.voxels import squared_distances, voxelise

_NOISES = 2**14  # values that jitter picks from, which is faster than drawing each anew
_MOST_DRAWS = 64  # of a centre; in denser voxels than this, the draw leans towards them


class Crop(NamedTuple):
    points: Points  # as stored
    offsets: np.ndarray  # (n, 3) float32: from the centre, after `matrix`
    matrix: np.ndarray  # (3, 3), for row vectors
    phase: np.ndarray | float = 0.0  # added to `offsets`, it puts them on the thinning's grid


@dataclass(frozen=True)
class Cropper:
    """A crop is the `points` voxels nearest its centre, or as many points of a square column."""

    points: int
    voxel: float
    column: float | None
    columns: Sequence[str]  # to read
    density: float = 1.0  # points in a voxel, as a first guess at how much to read

    def draw(
        self, scene: Scene, random: np.random.Generator, matrix: np.ndarray, jitter: float = 0.0
    ) -> Crop:
        """Its points come in random order."""
        centre, matrix = self._centre(scene, random), matrix.astype(np.float32)
        noise = clipped_normal(random, _NOISES, jitter, 4) if jitter else np.zeros(1, np.float32)

        def moved(xyz: np.ndarray, radius: float = np.inf) -> tuple[np.ndarray, np.ndarray]:
            return _move(xyz, centre, float(radius), matrix, noise, int(random.integers(2**62)))

        gaps = scene.gaps(centre, centre)
        if self.column:
            tiles = np.flatnonzero(gaps[:, :2].max(axis=1) <= self.column / 2)
            points = scene.read(tiles, self.columns)
            kept = random.permutation(self.in_column(points["xyz"], centre))[: self.points]
            return Crop(points := take(points, kept), moved(points["xyz"])[1], matrix)

        distances = np.linalg.norm(gaps, axis=1)
        order = distances.argsort(kind="stable")
        count = np.searchsorted(scene.sizes[order].cumsum(), 2 * self.density * self.points) + 1
        shrinking = np.linalg.norm(matrix, -2)
        while True:
            # Every point within this radius is in the tiles that are read.
            radius = distances[order[count]] if count < len(order) else np.inf
            points = scene.read(order[:count], self.columns)
            inside, offsets = moved(points["xyz"], radius)
            kept = voxelise(offsets, self.voxel).any_member(random)
            squares = squared_distances(offsets.take(kept, axis=0), np.zeros(3, np.float32))
            if radius == np.inf or (squares < (radius * shrinking) ** 2).sum() >= self.points:
                kept = random.permutation(kept[self.lowest(squares)])
                return Crop(take(points, inside[kept]), offsets.take(kept, axis=0), matrix)
            count *= 2

    def in_column(self, xyz: np.ndarray, centre: np.ndarray) -> np.ndarray:
        gaps = np.maximum(np.abs(xyz[:, 0] - centre[0]), np.abs(xyz[:, 1] - centre[1]))
        return np.flatnonzero(2 * gaps <= self.column)

    def lowest(self, values: np.ndarray) -> np.ndarray:
        """Where a crop's worth of the lowest values are."""
        if len(values) <= self.points:
            return np.arange(len(values))
        # Finding the value is several times faster than finding its place.
        last = np.partition(values, self.points - 1)[self.points - 1]
        kept = np.flatnonzero(values <= last)
        return np.delete(
            kept, np.flatnonzero(values[kept] == last)[::-1][: len(kept) - self.points]
        )

    def _centre(self, scene: Scene, random: np.random.Generator) -> np.ndarray:
        """Every voxel is equally likely, so that the dense ground by a scanner does not prevail."""
        ends = scene.sizes.cumsum()
        for _ in range(_MOST_DRAWS):
            xyz = scene.tiles[ends.searchsorted(random.integers(ends[-1]), "right")]["xyz"]
            centre = xyz[random.integers(len(xyz))]
            mates = np.count_nonzero(squared_distances(xyz, centre) <= (self.voxel / 2) ** 2)
            if self.column or random.random() * mates < 1:
                break
        return centre


@numba.njit(nogil=True, cache=True)
def _move(
    xyz: np.ndarray,
    centre: np.ndarray,
    radius: float,
    matrix: np.ndarray,
    noise: np.ndarray,
    state: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The points within `radius`, and their `(xyz - centre) @ matrix` plus a pick of `noise`."""
    inside, offsets, count = np.empty(len(xyz), np.int32), np.empty_like(xyz), 0
    for point in range(len(xyz)):
        x, y, z = xyz[point, 0] - centre[0], xyz[point, 1] - centre[1], xyz[point, 2] - centre[2]
        for axis in range(3):
            state = state * 6364136223846793005 + 1442695040888963407  # Knuth's generator
            turned = x * matrix[0, axis] + y * matrix[1, axis] + z * matrix[2, axis]
            offsets[count, axis] = turned + noise[state >> 48 & (len(noise) - 1)]
        inside[count] = point
        count += x * x + y * y + z * z <= radius * radius
    return inside[:count], offsets[:count]
