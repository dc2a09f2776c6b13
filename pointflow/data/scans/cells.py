"""Square cells of doubling sizes, of which only the occupied ones exist, and planes over them."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

_ROW = 2**32  # A cell's key is its column times this, plus its row.
_FARTHEST = 2**29  # Cells from the origin. Those beyond share the outermost.
_STEPS = np.array([across * _ROW + along for across in (-1, 0, 1) for along in (-1, 0, 1)])
_WEIGHTS = np.outer([0.25, 1, 0.25], [0.25, 1, 0.25]).ravel()
# How much the coarser plane counts, in points: for the slope, and for the height.
_STIFFNESS, _INERTIA = 0.05, 0.01


@dataclass(frozen=True)
class Cells:
    size: float
    keys: np.ndarray  # (C,), ascending
    owner: np.ndarray  # the cell of each point, or of each cell of the next finer size
    near: csr_array  # (C, C): weights of the 3 x 3 cells around each

    @classmethod
    def of_points(cls, xyz: np.ndarray, size: float) -> "Cells":
        keys = np.zeros(len(xyz), np.int64)
        for axis, factor in enumerate((_ROW, 1)):
            places = np.floor(xyz[:, axis] / size).clip(-_FARTHEST, _FARTHEST).astype(np.int64)
            keys += (places + _FARTHEST) * factor
        return cls._of_keys(keys, size)

    @classmethod
    def _of_keys(cls, members: np.ndarray, size: float) -> "Cells":
        keys = np.sort(members)
        keys = keys[np.append(True, keys[1:] != keys[:-1])]
        wanted = keys + _STEPS[:, None]
        places = keys.searchsorted(wanted).clip(max=len(keys) - 1)
        found = (keys[places] == wanted).T
        weights = np.broadcast_to(_WEIGHTS, found.shape)[found]
        near = csr_array((weights, places.T[found], np.append(0, found.sum(axis=1).cumsum())))
        return cls(size, keys, keys.searchsorted(members), near)

    def coarser(self) -> "Cells":
        return self._of_keys(self.keys // _ROW // 2 * _ROW + self.keys % _ROW // 2, 2 * self.size)

    def __len__(self) -> int:
        return len(self.keys)

    def least_around(self, values: np.ndarray) -> np.ndarray:
        """The minimum of (C,) `values` over the 3 x 3 cells around each."""
        return np.minimum.reduceat(values[self.near.indices], self.near.indptr[:-1])


def least(values: np.ndarray, owner: np.ndarray, count: int) -> np.ndarray:
    """The minimum in each of `count` cells."""
    minima = np.full(count, np.inf, values.dtype)
    np.minimum.at(minima, owner, values)
    return minima


def lowest(values: np.ndarray, owner: np.ndarray, count: int) -> np.ndarray:
    """Where in `values` each cell has its first minimum."""
    winners = np.flatnonzero(values == least(values, owner, count)[owner])
    first = np.full(count, len(values))
    np.minimum.at(first, owner[winners], winners)
    return first


def moments(xyz: np.ndarray, owner: np.ndarray, count: int) -> np.ndarray:
    """(count, 9): each cell's sums of 1, x, y, z, xx, xy, yy, xz and yz."""
    x, y, z = (axis.astype(np.float64) for axis in xyz.T)
    sums = [np.bincount(owner, term, count) for term in (None, x, y, z)]
    sums += [np.bincount(owner, a * b, count) for a, b in ((x, x), (x, y), (y, y), (x, z), (y, z))]
    return np.stack(sums, axis=1, dtype=np.float64)


def fit_planes(sums: np.ndarray, prior: np.ndarray, stiffness: float) -> np.ndarray:
    """(C, 3) planes z = a + bx + cy by least squares, their slopes drawn towards `prior`'s."""
    count, x, y, z, xx, xy, yy, xz, yz = sums.T
    mean_x, mean_y, mean_z = sums.T[1:4] / np.where(count, count, 1)
    # Far from the origin, rounding can take a variance below zero.
    xx, yy = ((a - b).clip(0) + stiffness for a, b in ((xx, x * mean_x), (yy, y * mean_y)))
    limit = 0.999 * np.sqrt(xx * yy)
    xy = (xy - x * mean_y).clip(-limit, limit)
    xz, yz = xz - z * mean_x + stiffness * prior[:, 1], yz - z * mean_y + stiffness * prior[:, 2]
    b, c = np.array([xz * yy - yz * xy, yz * xx - xz * xy]) / (xx * yy - xy * xy)
    return np.stack([mean_z - b * mean_x - c * mean_y, b, c], axis=1)


def fit_surface(levels: list[Cells], sums: np.ndarray) -> np.ndarray:
    """A plane for each cell of `levels[0]`, from its `moments`. Coarser planes bridge the gaps."""
    cells, *above = levels
    around = cells.near @ sums
    if not above:
        return fit_planes(around, np.zeros((len(cells), 3)), _STIFFNESS * cells.size)
    owner = above[0].owner
    pooled = np.stack([np.bincount(owner, column) for column in sums.T], axis=1)
    prior = cells.near @ fit_surface(above, pooled)[owner] / cells.near.sum(axis=1)[:, None]
    trust = around[:, :1] / (around[:, :1] + _INERTIA)
    return trust * fit_planes(around, prior, _STIFFNESS * cells.size**2) + (1 - trust) * prior


def rise(xyz: np.ndarray, planes: np.ndarray, owner: np.ndarray | slice) -> np.ndarray:
    """How far each point is above the plane of its cell."""
    heights = xyz[:, 2] - planes[:, 0][owner]
    for axis in (0, 1):
        heights -= xyz[:, axis] * planes[:, 1 + axis][owner]
    return heights
