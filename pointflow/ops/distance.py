"""The definition of distance. Every backend rounds as this does, so all agree on ties."""

import functools
import math
from collections.abc import Iterator

import numpy as np
from torch import Tensor

# Pairs that a brute-force search holds at once.
CHUNK = 2**22


def squared_distances(queries: Tensor, points: Tensor) -> Tensor:
    """(M, 3) and (N, 3) -> (M, N). A matrix product would be faster, but it cancels digits."""
    x, y, z = (queries[:, axis, None] - points[:, axis] for axis in range(3))
    return x * x + y * y + z * z


def all_pairs(
    points: Tensor, queries: Tensor, offsets: list[int], query_offsets: list[int]
) -> Iterator[tuple[slice, int, Tensor]]:
    """Yields (some queries, where their cloud starts, their squared distances to its points)."""
    for rows, start, stop in pair_blocks(offsets, query_offsets):
        yield rows, start, squared_distances(queries[rows], points[start:stop])


def pair_blocks(offsets: list[int], query_offsets: list[int]) -> Iterator[tuple[slice, int, int]]:
    """Yields (some queries, where their cloud starts and stops), about `CHUNK` pairs at a time."""
    for cloud in range(len(offsets) - 1):
        start, stop = offsets[cloud : cloud + 2]
        first, last = query_offsets[cloud : cloud + 2]
        if start == stop:
            continue
        step = max(1, CHUNK // (stop - start))
        for row in range(first, last, step):
            yield slice(row, min(row + step, last)), start, stop


@functools.lru_cache(maxsize=64)
def squared_limit(radius: float) -> float:
    """The float32 for which `squared < limit` says the same as `sqrt(squared) < radius`."""
    if not radius >= 0:
        raise ValueError(f"radius must be zero or more, not {radius}.")
    with np.errstate(over="ignore", under="ignore"):
        rounded = np.float32(radius)
        limit = np.nextafter(rounded * rounded, np.float32(math.inf))
        # Several neighbouring floats share one square root: find the lowest.
        while limit > 0 and np.sqrt(below := np.nextafter(limit, np.float32(0))) >= rounded:
            limit = below
    return float(limit)
