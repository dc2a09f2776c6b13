"""Square cells of doubling sizes, of which only the occupied ones exist."""

from dataclasses import dataclass
from functools import cached_property

import numba
import numpy as np

_COLUMN = 2**32  # A cell's key is its column times this, plus its row.
_FARTHEST = 2**29  # Cells from the origin. Those beyond share the outermost.


@dataclass(frozen=True)
class Cells:
    size: float
    keys: np.ndarray  # (C,), ascending
    owner: np.ndarray  # int32: the cell of each point, or of each cell of the next finer size

    @classmethod
    def of_points(cls, xyz: np.ndarray, size: float) -> "Cells":
        keys = np.zeros(len(xyz), np.int64)
        for axis in (0, 1):
            keys *= _COLUMN
            keys += np.floor(xyz[:, axis] / size).clip(-_FARTHEST, _FARTHEST).astype(np.int32)
            keys += _FARTHEST
        return cls._of_keys(keys, size)

    @classmethod
    def _of_keys(cls, members: np.ndarray, size: float) -> "Cells":
        keys = np.sort(members)
        keys = keys[np.append(True, keys[1:] != keys[:-1])]
        return cls(size, keys, keys.searchsorted(members).astype(np.int32))

    def coarser(self) -> "Cells":
        columns, rows = np.divmod(self.keys, _COLUMN)
        return self._of_keys(columns // 2 * _COLUMN + rows // 2, 2 * self.size)

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def near(self) -> np.ndarray:
        """(C, 9): the 3 x 3 cells around each, and -1 for the empty ones."""
        near = np.empty((len(self), 9), np.int32)
        for place in range(9):
            wanted = self.keys + (place // 3 - 1) * _COLUMN + (place % 3 - 1)
            found = self.keys.searchsorted(wanted).clip(max=len(self) - 1)
            near[:, place] = np.where(self.keys[found] == wanted, found, -1)
        return near

    def least_around(self, values: np.ndarray, owner: np.ndarray) -> np.ndarray:
        """For each of `values`, the minimum of those in the 3 x 3 cells around its own."""
        minima = np.append(values[lowest(values, owner, len(self))], np.inf)
        return minima[self.near].min(axis=1)[owner]


@numba.njit(cache=True, nogil=True)
def lowest(values: np.ndarray, owner: np.ndarray, count: int) -> np.ndarray:
    """Where in `values` each of `count` cells has its first minimum."""
    first = np.full(count, -1)
    for at, cell in enumerate(owner):
        if first[cell] < 0 or values[at] < values[first[cell]]:
            first[cell] = at
    return first
