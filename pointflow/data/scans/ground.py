"""Height above the local ground, from geometry alone. Lengths are in metres, and z is up.

The lowest point of each 2 m cell may be ground. Those that lie in a plane with their neighbours
join into patches: a field, a street, a roof. The ground starts from the lowest large patch, and
grows by whatever continues its surface. Finer cells, and then all the points near it, refine it.
Every test is against a fitted plane, so a slope changes little.
"""

import numpy as np
from scipy.sparse.csgraph import connected_components

from pointflow.data.scans.cells import Cells, fit_planes, fit_surface, least, lowest, moments, rise

_FINEST, _SPARSEST, _COARSEST = 0.5, 4.0, 256.0  # cell sizes
_ROUGHNESS = 0.12  # The most that a patch's cells deviate from a plane, as a root mean square.
_STEEPEST = 1.5  # of a patch
_SMALLEST_PATCH = 12  # Cells. Fewer could be a cluster of stray points.
_STEP = 0.3  # Ground may leave its surface by this much,
_BEND = 0.05  # and by this much more for each metre from the nearest known ground.
_TERRACE = 1.5  # A patch that stands no higher than this is not a roof.
_MOST_ROUNDS = 60
_BANDS = (0.15, 0.08)  # Points this close to the surface shape it, in turn.

_ALL = slice(None)


def height_above_ground(xyz: np.ndarray) -> np.ndarray:
    """(N,) float32 for finite (N, 3) points near the origin."""
    levels = _levels(xyz)
    owners = [levels[0].owner]
    for cells in levels[1:3]:
        owners.append(cells.owner[owners[-1]])

    floor = xyz[lowest(xyz[:, 2], owners[2], len(levels[2]))].astype(np.float64)
    planes = _surface(levels[2:], floor, _find_ground(levels[2:], floor))
    for depth in (1, 0):
        planes = planes[levels[depth + 1].owner]
        planes = _refine(levels[depth:], xyz, owners[depth], planes)
    cells = levels[0]
    for band in _BANDS:
        close = np.abs(rise(xyz, planes, cells.owner)) < band
        planes = fit_surface(levels, moments(xyz[close], cells.owner[close], len(cells)))
    return rise(xyz, planes, cells.owner).astype(np.float32)


def _levels(xyz: np.ndarray) -> list[Cells]:
    """From the finest cells that mostly hold more than one point."""
    levels = [Cells.of_points(xyz, _FINEST)]
    while len(xyz) < 2 * len(levels[0]) and levels[0].size < _SPARSEST:
        levels = [Cells.of_points(xyz, 2 * levels[0].size)]
    while levels[-1].size < _COARSEST:
        levels.append(levels[-1].coarser())
    return levels


def _surface(levels: list[Cells], floor: np.ndarray, ground: np.ndarray) -> np.ndarray:
    """Planes through those cells' `floor` points that are `ground`."""
    return fit_surface(levels, moments(floor[ground], np.flatnonzero(ground), len(floor)))


def _patches(cells: Cells, floor: np.ndarray) -> np.ndarray:
    """A number for each cell, which it shares with all that a smooth path joins to it."""
    links = cells.near.copy()
    links.data[:] = 1
    sums = links @ moments(floor, np.arange(len(cells)), len(cells))
    planes = fit_planes(sums, np.zeros_like(floor), 1e-3)
    centres, others = links.nonzero()
    squares = np.bincount(centres, rise(floor[others], planes, centres) ** 2)
    smooth = (sums[:, 0] >= 6) & (squares < sums[:, 0] * (_ROUGHNESS * cells.size / 2) ** 2)
    smooth &= np.hypot(planes[:, 1], planes[:, 2]) < _STEEPEST
    links.data *= smooth[centres]
    links.eliminate_zeros()
    return connected_components(links, directed=False)[1]


def _find_ground(levels: list[Cells], floor: np.ndarray) -> np.ndarray:
    """Which cells' lowest points, `floor`, are on the ground."""
    blocks = [np.arange(len(floor))]
    for cells in levels[1:]:
        blocks.append(cells.owner[blocks[-1]])

    def least_near(values: np.ndarray, depth: int) -> np.ndarray:
        cells, owner = levels[depth], blocks[depth]
        return cells.least_around(least(values, owner, len(cells)))[owner]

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
    trend = fit_surface(levels[top:], moments(floor[main], blocks[top][main], len(levels[top])))
    heights = rise(floor, trend, blocks[top])
    heights = np.where(is_large, heights, np.abs(heights))
    while (remote := main & (least_near(1.0 - ground, top) > 0)).any():
        ground |= whole_patches(lowest_near(heights, remote, top))

    for _ in range(_MOST_ROUNDS):
        heights = rise(floor, _surface(levels, floor, ground), _ALL)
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
    floor = xyz[lowest(heights, owner, len(planes))].astype(np.float64)
    for _ in range(3):
        heights = rise(floor, planes, _ALL)
        ground = (heights > -_TERRACE * size) & (heights < 0.1 + 0.1 * size)
        planes = _surface(levels, floor, ground)
    return planes
