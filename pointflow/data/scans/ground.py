"""Height above the local ground, from geometry alone. Lengths are in metres, and z is up.

The lowest point of each 2 m cell may be ground. Those that lie in a plane with their neighbours
join into patches: a field, a street, a roof. The ground starts from the lowest large patch, and
grows by whatever continues its surface. Finer cells, and then all the points near it, refine it.
Every test is against a fitted plane, so a slope changes little.
"""

from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pointflow.data.scans.cells import Cells, lowest
from pointflow.data.scans.planes import fit_planes, fit_surface, moments, rise

_FINEST, _PATCH_CELL, _SPARSEST, _COARSEST = 0.5, 2.0, 4.0, 256.0  # cell sizes
_FEWEST_POINTS = 4  # in the average cell
_ROUGHNESS = 0.12  # The most that a patch's cells deviate from a plane, as a root mean square.
_STEEPEST = 1.5  # of a patch
_SMALLEST_PATCH = 12  # Cells. Fewer could be a cluster of stray points.
_STEP = 0.3  # Ground may leave its surface by this much,
_BEND = 0.05  # and by this much more for each metre from the nearest known ground.
_TERRACE = 1.5  # A patch that stands no higher than this is not a roof.
_MOST_ROUNDS = 60
_BANDS = (0.15, 0.08)  # Points this close to the surface shape it, in turn.


def height_above_ground(xyz: np.ndarray) -> np.ndarray:
    """(N,) float32 for finite (N, 3) float32 points near the origin."""
    levels = _levels(xyz)
    start = next(depth for depth, cells in enumerate(levels) if depth and cells.size >= _PATCH_CELL)
    floor = xyz[lowest(xyz[:, 2].copy(), _owners(levels[: start + 1]), len(levels[start]))]
    planes = _surface(levels[start:], floor, _find_ground(levels[start:], floor))
    for depth in reversed(range(start)):
        planes = planes[levels[depth + 1].owner]
        planes = _refine(levels[depth:], xyz, _owners(levels[: depth + 1]), planes)
    cells = levels[0]
    for band in _BANDS:
        close = np.abs(rise(xyz, planes, cells.owner)) < band
        planes = fit_surface(levels, moments(xyz, close, cells.owner, len(cells)))
    return rise(xyz, planes, cells.owner)


def _levels(xyz: np.ndarray) -> list[Cells]:
    levels = [Cells.of_points(xyz, _FINEST)]
    while levels[-1].size < _COARSEST:
        levels.append(levels[-1].coarser())
        if len(xyz) < _FEWEST_POINTS * len(levels[0]) and levels[0].size < _SPARSEST:
            levels = [replace(levels[1], owner=_owners(levels))]
    return levels


def _owners(levels: list[Cells]) -> np.ndarray:
    """Each point's cell in the last of `levels`."""
    owner = levels[0].owner
    for cells in levels[1:]:
        owner = cells.owner[owner]
    return owner


def _own_cells(floor: np.ndarray) -> np.ndarray:
    return np.arange(len(floor), dtype=np.int32)


def _surface(levels: list[Cells], floor: np.ndarray, ground: np.ndarray) -> np.ndarray:
    """Planes through those cells' `floor` points that are `ground`."""
    return fit_surface(levels, moments(floor, ground, _own_cells(floor), len(floor)))


def _patches(cells: Cells, floor: np.ndarray) -> np.ndarray:
    """A number for each cell, which it shares with all that a smooth path joins to it."""
    own, present = _own_cells(floor), cells.near >= 0
    sums = moments(floor, np.ones(len(own), bool), own, len(own))
    planes = fit_planes(cells.near, np.ones(9), sums, 1e-3)
    misfits = np.stack([rise(floor[others], planes, own) for others in cells.near.T], axis=1)
    smooth = np.mean(misfits**2, axis=1, where=present) < (_ROUGHNESS * cells.size / 2) ** 2
    smooth &= (present.sum(axis=1) >= 6) & (np.hypot(planes[:, 1], planes[:, 2]) < _STEEPEST)
    centres, places = np.nonzero(present & smooth[:, None])
    links = np.ones(len(centres), bool), (centres, cells.near[centres, places])
    return connected_components(coo_array(links, (len(own), len(own))), directed=False)[1]


def _find_ground(levels: list[Cells], floor: np.ndarray) -> np.ndarray:
    """Which cells' lowest points, `floor`, are on the ground."""
    blocks = [_own_cells(floor)]
    for cells in levels[1:]:
        blocks.append(cells.owner[blocks[-1]])

    def least_near(values: np.ndarray, depth: int) -> np.ndarray:
        return levels[depth].least_around(values.astype(np.float32), blocks[depth])

    def lowest_near(heights: np.ndarray, allowed: np.ndarray, depth: int) -> np.ndarray:
        return allowed & (heights == least_near(np.where(allowed, heights, np.inf), depth))

    def whole_patches(chosen: np.ndarray) -> np.ndarray:
        return np.bincount(patch, chosen)[patch] > 0

    patch = _patches(levels[0], floor)
    area = np.bincount(patch)[patch].astype(np.float64)
    is_large = area >= _SMALLEST_PATCH
    ground = np.zeros(len(floor), bool)

    # Start in every district, but not in a pit, nor at a stray point below everything.
    top = len(levels) - 1
    largest = -least_near(-area, top)
    main = (area >= largest / 10) & (area >= largest.clip(max=_SMALLEST_PATCH))
    trend = fit_surface(levels[top:], moments(floor, main, blocks[top], len(levels[top])))
    heights = rise(floor, trend, blocks[top])
    heights = np.where(is_large, heights, np.abs(heights))
    while (remote := main & (least_near(1.0 - ground, top) > 0)).any():
        ground |= whole_patches(lowest_near(heights, remote, top))

    for _ in range(_MOST_ROUNDS):
        heights = rise(floor, _surface(levels, floor, ground), blocks[0])
        gap, leaps = np.zeros(len(floor)), np.zeros(len(floor), bool)
        for depth, cells in enumerate(levels):
            if not (remote := least_near(1.0 - ground, depth) > 0).any():
                break
            gap[remote] = cells.size
            # Far from known ground the surface is a guess, so only the lowest patch may join.
            low = lowest_near(heights, is_large, depth) & (heights < _STEP + _BEND * cells.size)
            leaps |= remote & low
        close = gap <= 2 * levels[0].size
        follows = np.abs(heights) < (_STEP + _BEND * gap) * levels[0].size / 2
        terraces = is_large & (np.bincount(patch, heights)[patch] < _TERRACE * area)
        joining = whole_patches(leaps | close & (follows | terraces)) & ~ground
        if not joining.any():
            break
        ground |= joining
    return ground


def _refine(
    levels: list[Cells], xyz: np.ndarray, owner: np.ndarray, planes: np.ndarray
) -> np.ndarray:
    """Fits the surface again, to the lowest points of finer cells."""
    size, heights = levels[0].size, rise(xyz, planes, owner)
    heights[heights < -_TERRACE * size] = np.inf  # strays
    floor = xyz[lowest(heights, owner, len(planes))]
    for _ in range(3):
        heights = rise(floor, planes, _own_cells(floor))
        ground = (heights > -_TERRACE * size) & (heights < 0.1 + 0.1 * size)
        planes = _surface(levels, floor, ground)
    return planes
