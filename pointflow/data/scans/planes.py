"""A surface through some of a scan's points, as a plane z = a + bx + cy for each cell.

Compiled, because NumPy's temporaries would take more memory than the scan itself.
"""

import numba
import numpy as np

from pointflow.data.scans.cells import Cells

_WEIGHTS = np.outer([0.25, 1, 0.25], [0.25, 1, 0.25]).ravel()  # of the 3 x 3 cells
# How much the coarser surface counts, in points: for the slope, and for the height.
_STIFFNESS, _INERTIA = 0.05, 0.01


def fit_surface(levels: list[Cells], sums: np.ndarray) -> np.ndarray:
    """(C, 3) planes for `levels[0]`, from its `moments`. The coarser levels bridge the gaps."""
    cells, *above = levels
    if not above:
        return fit_planes(cells.near, _WEIGHTS, sums, _STIFFNESS * cells.size)
    owner = above[0].owner
    coarse = fit_surface(above, np.stack([np.bincount(owner, each) for each in sums.T], axis=1))
    return _fit(cells.near, _WEIGHTS, sums, coarse[owner], _STIFFNESS * cells.size**2, _INERTIA)


def fit_planes(
    near: np.ndarray, weights: np.ndarray, sums: np.ndarray, stiffness: float
) -> np.ndarray:
    """Through each cell's neighbourhood alone, and level where that leaves the slope open."""
    return _fit(near, weights, sums, np.zeros((len(near), 3)), stiffness, 0.0)


@numba.njit(cache=True, nogil=True)
def moments(xyz: np.ndarray, chosen: np.ndarray, owner: np.ndarray, count: int) -> np.ndarray:
    """(count, 9): each cell's sums of 1, x, y, z, xx, xy, yy, xz and yz over the chosen points."""
    sums = np.zeros((count, 9))
    for at, cell in enumerate(owner):
        if chosen[at]:
            x, y, z = np.float64(xyz[at, 0]), np.float64(xyz[at, 1]), np.float64(xyz[at, 2])
            for term, value in enumerate((1.0, x, y, z, x * x, x * y, y * y, x * z, y * z)):
                sums[cell, term] += value
    return sums


@numba.njit(cache=True, nogil=True)
def rise(xyz: np.ndarray, planes: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """(N,) float32: how far each point is above the plane of its cell."""
    heights = np.empty(len(xyz), np.float32)
    for at, cell in enumerate(owner):
        level = planes[cell, 0] + planes[cell, 1] * xyz[at, 0] + planes[cell, 2] * xyz[at, 1]
        heights[at] = xyz[at, 2] - level
    return heights


@numba.njit(cache=True, nogil=True)
def _fit(
    near: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
    prior: np.ndarray,
    stiffness: float,
    inertia: float,
) -> np.ndarray:
    """Least squares over each cell's neighbourhood, drawn towards its mean `prior` plane."""
    planes, around, mean = np.empty((len(near), 3)), np.empty(9), np.empty(3)
    for cell in range(len(near)):
        around.fill(0)
        mean.fill(0)
        total = 0.0
        for place in range(9):
            other = near[cell, place]
            if other >= 0:
                total += weights[place]
                for term in range(9):
                    around[term] += weights[place] * sums[other, term]
                for term in range(3):
                    mean[term] += weights[place] * prior[other, term]
        for term in range(3):
            planes[cell, term] = mean[term] / total
        if around[0] > 0:
            own = _solve(around, planes[cell, 1], planes[cell, 2], stiffness)
            trust = around[0] / (around[0] + inertia)
            for term in range(3):
                planes[cell, term] += trust * (own[term] - planes[cell, term])
    return planes


@numba.njit(cache=True, nogil=True)
def _solve(sums: np.ndarray, b: float, c: float, stiffness: float) -> tuple[float, float, float]:
    """The plane through one cell's `moments`, with its slopes drawn towards `b` and `c`."""
    count, x, y, z, xx, xy, yy, xz, yz = sums
    # Far from the origin, rounding can leave a covariance that no points could have.
    xx, yy = max(xx - x * x / count, 0) + stiffness, max(yy - y * y / count, 0) + stiffness
    limit = 0.999 * np.sqrt(xx * yy)
    xy = min(max(xy - x * y / count, -limit), limit)
    xz, yz = xz - x * z / count + stiffness * b, yz - y * z / count + stiffness * c
    b, c = (xz * yy - yz * xy) / (xx * yy - xy * xy), (yz * xx - xz * xy) / (xx * yy - xy * xy)
    return (z - b * x - c * y) / count, b, c
