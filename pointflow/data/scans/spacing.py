"""How far apart a cloud's points lie."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

_QUERIES = 4096
_NEIGHBOURS = 16
_FARTHEST = 1e15  # Some tools write the largest float for a missing point.


class Spacing(NamedTuple):
    """Medians over the points, in the cloud's unit."""

    nearest: float  # to the nearest other point
    surface: float  # the side of the square that a point has to itself, if they lie on surfaces


def is_placed(xyz: np.ndarray) -> np.ndarray:
    """(N,): which points have finite coordinates."""
    x, y, z = (np.abs(xyz) < _FARTHEST).T
    return x & y & z


def placed_rows(xyz: np.ndarray) -> np.ndarray | slice:
    """Selects those points. A slice, which copies nothing, if that is all of them."""
    if len(xyz) and xyz.min() > -_FARTHEST and xyz.max() < _FARTHEST:
        return slice(None)
    return np.flatnonzero(is_placed(xyz))


def mixed(columns: Iterable[np.ndarray]) -> np.ndarray:
    """A uint64 hash of each row of some float64 columns."""
    keys: Any = np.uint64(0)
    for column in columns:
        keys = keys ^ column.view(np.uint64)
        for _ in range(2):
            keys ^= keys >> np.uint64(32)
            keys *= np.uint64(0x9E3779B97F4A7C15)
    return keys


def distinct(xyz: np.ndarray) -> np.ndarray:
    """One of each finite point, in no useful order."""
    x, y, z = (xyz[is_placed(xyz)].astype(float, copy=False) + 0.0).T  # -0.0 becomes 0.0
    order = mixed([x, y, z]).argsort()  # many times quicker than sorting by three keys
    x, y, z = x[order], y[order], z[order]
    first = np.ones(len(x), bool)
    first[1:] = (x[1:] != x[:-1]) | (y[1:] != y[:-1]) | (z[1:] != z[:-1])
    return np.stack([x[first], y[first], z[first]], axis=1)


def spacing(xyz: np.ndarray) -> Spacing | None:
    """Of a whole cloud or a compact part: thinning one changes it. None under two distinct points.

    Copies of a point count once. `surface` looks at 16 neighbours, and so is not misled by a
    scanner whose points crowd along its lines.
    """
    from scipy.spatial import KDTree  # SciPy is slow to import.

    points = distinct(xyz)
    if len(points) < 2:
        return None
    queries = points[:: 1 + len(points) // _QUERIES]
    count = min(_NEIGHBOURS, len(points) - 1)
    tree = KDTree(points, leafsize=64, balanced_tree=False, compact_nodes=False)
    nearest, farthest = np.median(tree.query(queries, [2, count + 1])[0], axis=0)
    return Spacing(float(nearest), float(farthest * np.sqrt(np.pi / count)))
