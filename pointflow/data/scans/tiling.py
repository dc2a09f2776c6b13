"""A scan's own float32 coordinates, and its division into tiles of equal counts."""

from collections.abc import Iterator

import numpy as np

MOST_TILE_POINTS = 16_384
FEWEST_TILES = 16

_REACH = 16_384  # Metres from the origin within which float32 resolves a millimetre.


def localise(xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The float64 origin, and (N, 3) float32 coordinates from it."""
    origin, local = np.empty(3), np.empty(xyz.shape, np.float32)
    for axis in range(3):
        values = xyz[:, axis].astype(np.float64)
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
    return _halve(xyz[:, 0].copy(), xyz[:, 1].copy(), np.arange(len(xyz), dtype=np.uint32), tiles)


def _halve(x: np.ndarray, y: np.ndarray, rows: np.ndarray, tiles: int) -> Iterator[np.ndarray]:
    if tiles == 1 or len(rows) == 1:
        yield rows
        return
    along, half = x if np.ptp(x) >= np.ptp(y) else y, len(rows) // 2
    middle = np.partition(along, half)[half]
    lower = along < middle
    # Ties go by the file's order. `argpartition` would break them differently on each processor.
    lower[np.flatnonzero(along == middle)[: half - np.count_nonzero(lower)]] = True
    for side in map(np.flatnonzero, (lower, ~lower)):
        yield from _halve(x.take(side), y.take(side), rows.take(side), tiles // 2)
