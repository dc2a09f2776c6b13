"""Sorts clouds into k-d order: each run of 16, 256, 4096, ... points is a cell of a k-d tree.

Cells are cut by count, not by position, so clusters, outliers and duplicates cannot unbalance it.
"""

import numpy as np
import torch

from pointflow.ops.cpu import threads
from pointflow.ops.cpu.compiler import inline, kernel
from pointflow.ops.cpu.lanes import WIDTH, lane, loader, maximum, minimum, store

# Below this many points, sharing the work between threads costs more than it saves.
SHARED_FROM = 8192
# Points looked at to choose a cell's axis.
SAMPLES = 32

_record = loader(4)


def kd_order(points: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """(N, 3) -> (N, 4) records, reordered within each cloud: x, y, z and the bits of the index."""
    records = np.empty((len(points), 4), np.float32)
    _fill(records, points)
    share = max(SHARED_FROM, len(points) // (2 * torch.get_num_threads()))
    cells = offsets
    while len(points) > share and np.diff(cells).max() > share:
        middles = cells[1:].copy()
        threads.run(_cut_cells, len(middles), 1, records, cells, middles, True)
        cells = np.union1d(cells, middles)
    step = 1 if len(points) > SHARED_FROM else len(cells)
    threads.run(_cut_cells, len(cells) - 1, step, records, cells, cells, False)
    return records


@kernel
def _fill(records: np.ndarray, points: np.ndarray) -> None:
    indices = records.view(np.int32)
    for index in range(len(points)):
        for axis in range(3):
            records[index, axis] = points[index, axis]
        indices[index, 3] = index


@kernel
def _cut_cells(
    queue: np.ndarray, records: np.ndarray, cells: np.ndarray, middles: np.ndarray, once: bool
) -> None:
    """Cuts each cell down to tiles, or else just once, noting where in `middles`."""
    stops = np.empty(64, np.int64)
    for begin, end in threads.claim(queue):
        for cell in range(begin, end):
            # `stops` is a stack: the current cell's end, on top of those of the cells around it.
            start, stops[0], depth = cells[cell], cells[cell + 1], 0
            while depth >= 0:
                stop = stops[depth]
                if stop - start <= WIDTH:
                    start, depth = stop, depth - 1
                    continue
                middle = start + _left_size(stop - start)
                _select(records, start, middle, stop, _widest_axis(records, start, stop))
                if once:
                    middles[cell] = middle
                    break
                depth += 1
                stops[depth] = middle


@inline
def _left_size(size: int) -> int:
    """About half of `size`, in whole runs of the largest power of 16 that is below it."""
    run = WIDTH
    while run * WIDTH < size:
        run *= WIDTH
    return (size + run) // (2 * run) * run


@inline
def _widest_axis(records: np.ndarray, start: int, stop: int) -> int:
    low = high = _record(records, start)
    for row in range(start, stop, max(1, (stop - start) // SAMPLES)):
        record = _record(records, row)
        low, high = minimum(low, record), maximum(high, record)
    x, y, z = (
        lane(high, 0) - lane(low, 0),
        lane(high, 1) - lane(low, 1),
        lane(high, 2) - lane(low, 2),
    )
    return 2 if z > max(x, y) else int(y > x)


@inline
def _select(records: np.ndarray, start: int, middle: int, stop: int, axis: int) -> None:
    """Quickselect: leaves no record before `middle` above one after it, along `axis`."""
    seed = stop
    while start < middle < stop:
        # Pivots come from scattered rows, because scans are often stored in patterns.
        seed = (seed * 6364136223846793005 + 1442695040888963407) & (2**63 - 1)
        size = stop - start
        a = records[start + ((seed >> 15 & 0xFFFF) * size >> 16), axis]
        b = records[start + ((seed >> 31 & 0xFFFF) * size >> 16), axis]
        c = records[start + ((seed >> 47) * size >> 16), axis]
        pivot = max(min(a, b), min(max(a, b), c))
        cut = _partition(records, start, stop, axis, pivot, False)
        if cut == start:
            # The pivot is the lowest value. Its equals can be cut anywhere.
            start = _partition(records, start, stop, axis, pivot, True)
        elif cut <= middle:
            start = cut
        else:
            stop = cut


@inline
def _partition(
    records: np.ndarray, start: int, stop: int, axis: int, pivot: float, or_equal: bool
) -> int:
    """Moves the records below the pivot to the front, and returns where they end."""
    cut = start
    for row in range(start, stop):
        # Swapping every time is cheaper than a branch that is mispredicted half the time.
        value, record = records[row, axis], _record(records, row)
        store(records, row, _record(records, cut))
        store(records, cut, record)
        cut += value <= pivot if or_equal else value < pivot
    return cut
