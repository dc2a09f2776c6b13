"""A scan's own float32 coordinates, and its division into tiles of equal counts."""

from collections.abc import Iterator

import numba
import numpy as np

MOST_TILE_POINTS = 16_384
FEWEST_TILES = 16

_REACH = 16_384  # Metres from the origin within which float32 resolves a millimetre.
_BINS = 1024


def localise(xyz: np.ndarray, unit: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """The float64 origin, and (N, 3) float32 coordinates from it, in metres."""
    origin, local = np.empty(3), np.empty(xyz.shape, np.float32)
    for axis in range(3):
        values = np.multiply(xyz[:, axis], unit, dtype=np.float64)
        origin[axis] = _start(values)
        values -= origin[axis]
        # Rounding removes what float64 lost far out, so that moving a scan changes no bit.
        local[:, axis] = values.round(6, out=values)
    return origin, local


def _start(values: np.ndarray) -> float:
    """The minimum, unless it is so far out that it would cost the other points their precision."""
    lowest = values.min()
    if values.max() - lowest <= _REACH:
        return lowest
    return values[values >= np.median(values) - _REACH].min()


def tile(xyz: np.ndarray) -> Iterator[np.ndarray]:
    """Each tile's rows of `xyz`, ascending, with the tiles in k-d order."""
    tiles = FEWEST_TILES
    while tiles * MOST_TILE_POINTS < len(xyz):
        tiles *= 2
    return _tiles(xyz[:, 0].copy(), xyz[:, 1].copy(), np.arange(len(xyz), dtype=np.uint32), tiles)


def _tiles(x: np.ndarray, y: np.ndarray, rows: np.ndarray, tiles: int) -> Iterator[np.ndarray]:
    if tiles == 1 or len(rows) == 1:
        yield rows
        return
    along, half = max(x, y, key=np.ptp), len(rows) // 2
    near, below = _near_rank(along, half, along.min(), along.max())
    middle = np.partition(near, half - below)[half - below]
    ties = half - below - int(np.count_nonzero(near < middle))
    halved = _halve(x, y, rows, along, middle, ties)
    for side in (slice(half), slice(half, None)):
        yield from _tiles(halved[0][side], halved[1][side], halved[2][side], tiles // 2)


@numba.njit(cache=True, nogil=True)
def _near_rank(values: np.ndarray, rank: int, low: float, high: float) -> tuple[np.ndarray, int]:
    """The values in the same bin of a histogram as the one of this rank, and how many are below."""
    scale = np.float32((_BINS - 1) / (high - low + 1e-6))
    bins, counts = np.empty(len(values), np.uint16), np.zeros(_BINS, np.int64)
    for at in range(len(values)):
        bins[at] = min(_BINS - 1, int((values[at] - low) * scale))
    for at in range(len(values)):
        counts[bins[at]] += 1
    wanted = below = found = 0
    while below + counts[wanted] <= rank:
        wanted, below = wanted + 1, below + counts[wanted]
    near = np.empty(counts[wanted], values.dtype)
    for at in range(len(values)):
        if bins[at] == wanted:
            near[found], found = values[at], found + 1
    return near, below


@numba.njit(cache=True, nogil=True)
def _halve(
    x: np.ndarray, y: np.ndarray, rows: np.ndarray, along: np.ndarray, middle: float, ties: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Moves the points below `middle`, and the first `ties` at it, before the rest. Stable."""
    new_x, new_y, new_rows = np.empty_like(x), np.empty_like(y), np.empty_like(rows)
    lower, upper = 0, len(rows) // 2
    for at in range(len(rows)):
        is_lower = along[at] < middle
        if along[at] == middle and ties:
            is_lower, ties = True, ties - 1
        place = np.uint64(upper + is_lower * (lower - upper))  # A branch would be mispredicted.
        new_x[place], new_y[place], new_rows[place] = x[at], y[at], rows[at]
        lower, upper = lower + is_lower, upper + 1 - is_lower
    return new_x, new_y, new_rows
