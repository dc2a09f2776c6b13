"""Sorts points into voxels, in time and memory that depend on their number and not their extent."""

from typing import NamedTuple

import numba
import numpy as np

_CLEARANCE = 1e-3  # from a voxel's faces, in voxels


class Voxels(NamedTuple):
    ids: np.ndarray  # (N,) each point's voxel, numbered in the order of their first points
    counts: np.ndarray  # (V,)
    starts: np.ndarray  # (V,) where each begins in `members`
    members: np.ndarray  # (N,) the points, voxel after voxel

    def member(self, number: int | np.ndarray) -> np.ndarray:
        """One point of each voxel. A number beyond a voxel's count wraps round."""
        return self.members[self.starts + number % self.counts]

    def any_member(self, random: np.random.Generator) -> np.ndarray:
        return self.member(random.integers(2**31, size=len(self.counts)))


def voxelise(xyz: np.ndarray, size: float | None) -> Voxels:
    """A voxel is `floor(xyz / size)`. Without a size, each point has its own."""
    if size is None:
        each = np.arange(len(xyz))
        return Voxels(each, np.ones_like(each), each, each)
    return Voxels(*_voxelise(np.ascontiguousarray(xyz, np.float32), float(size)))


def grid_phase(xyz: np.ndarray, centre: np.ndarray, size: float) -> np.ndarray:
    """(N, 3) to add to `xyz - centre`, so that it lies on the grid as `xyz` does.

    Scans in whole millimetres have many points on a face, and rounding would carry them across.
    """
    scaled = xyz.astype(np.float64) / size
    within = scaled - np.floor(scaled)
    nudges = within.clip(_CLEARANCE, 1 - _CLEARANCE) - within
    return (centre.astype(np.float64) % size + nudges * size).astype(np.float32)


@numba.njit(nogil=True, cache=True)
def _voxelise(xyz: np.ndarray, size: float) -> tuple[np.ndarray, ...]:
    bits = int(np.log2(len(xyz) + 1)) + 2
    table = np.full(1 << bits, -1, np.int32)  # open addressing, at most half full
    cells = np.empty((len(xyz), 3), np.int64)
    ids, counts, found = np.empty(len(xyz), np.int32), np.zeros(len(xyz), np.int32), 0
    for point in range(len(xyz)):
        x, y = int(np.floor(xyz[point, 0] / size)), int(np.floor(xyz[point, 1] / size))
        z = int(np.floor(xyz[point, 2] / size))
        mixed = (x * 0x2545F4914F6CDD1D + y) * 0x369DEA0F31A53F85 + z
        slot = mixed * 0x5851F42D4C957F2D >> (64 - bits) & (len(table) - 1)
        while table[slot] >= 0:
            voxel = table[slot]
            if cells[voxel, 0] == x and cells[voxel, 1] == y and cells[voxel, 2] == z:
                break
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot], cells[found, 0], cells[found, 1], cells[found, 2] = found, x, y, z
            found += 1
        ids[point] = table[slot]
        counts[ids[point]] += 1

    ends, members = np.cumsum(counts[:found]), np.empty(len(xyz), np.int32)
    for point in range(len(xyz) - 1, -1, -1):
        ends[ids[point]] -= 1
        members[ends[ids[point]]] = point
    return ids, counts[:found], ends, members


@numba.njit(nogil=True, cache=True)
def squared_distances(xyz: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """NumPy is ten times slower on rows of three."""
    distances = np.empty(len(xyz), np.float32)
    for point in range(len(xyz)):
        x, y, z = xyz[point, 0] - centre[0], xyz[point, 1] - centre[1], xyz[point, 2] - centre[2]
        distances[point] = x * x + y * y + z * z
    return distances
