"""Tensors as the kernels take them, and the sharing of groups between threads.

The groups are cut into fixed parts, and each part adds to sums of its own. So there are no
atomics, and the bits are the same on every run.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pointflow.ops.cpu import threads
from pointflow.ops.cpu.compiler import kernel
from pointflow.ops.cpu.lanes import WIDTH, element
from pointflow.ops.fused.rows import Rows, RowsGradient

# Values that make it worth waking a thread.
JOB = 2**15
# The most copies of the values' gradient that the parts may hold between them.
COPIES = 16

_NOTHING: dict[torch.dtype, np.ndarray] = {
    torch.float32: np.empty((0, 0), np.float32),
    torch.int64: np.empty((0, 0), np.int64),
}


class Source(NamedTuple):
    """`Rows` as arrays. One that is absent has no rows."""

    values: np.ndarray
    counts: np.ndarray
    indices: np.ndarray
    centres: np.ndarray
    relative: np.ndarray  # (M * k, 3)
    basis: np.ndarray


class Sink(NamedTuple):
    """The gradients of a `Source`."""

    # If gathered: rows of whole vectors, then a copy of each window that overlaps an earlier one.
    values: np.ndarray
    shifts: np.ndarray  # (parts,) from a row of the values to its place in that part's window
    centres: np.ndarray
    relative: np.ndarray
    basis: np.ndarray  # (parts, 3, padded C)


def as_source(rows: Rows) -> Source:
    relative = None if rows.relative is None else rows.relative.flatten(0, 1)
    return Source(
        as_rows(rows.values),
        as_array(rows.counts),
        as_array(rows.indices, torch.int64),
        as_array(None) if rows.centres is None else as_rows(rows.centres),
        as_array(relative),
        sums(3, rows.values.shape[1]) if rows.basis is None else padded(rows.basis),
    )


def as_array(tensor: Tensor | None, dtype: torch.dtype = torch.float32) -> np.ndarray:
    """Always contiguous, so that each kernel is compiled only once."""
    if tensor is None:
        return _NOTHING[dtype]
    return np.ascontiguousarray(
        (tensor if tensor.dtype == dtype else tensor.to(dtype)).numpy(force=True)
    )


def as_rows(matrix: Tensor) -> np.ndarray:
    """An array whose last row, too, can be read in whole vectors."""
    if matrix.shape[1] % WIDTH == 0:
        return as_array(matrix)
    memory = torch.empty(matrix.numel() + WIDTH, dtype=torch.float32)
    memory[-WIDTH:] = 0
    return memory[:-WIDTH].view(matrix.shape).copy_(matrix.detach()).numpy()


def blank(*shape: int, dtype: torch.dtype = torch.float32) -> np.ndarray:
    """Starts on a cache line, as NumPy's own arrays do not."""
    return torch.empty(shape, dtype=dtype, device="cpu").numpy()


def whole_vectors(width: int) -> int:
    return -(-width // WIDTH) * WIDTH


def sums(*shape: int) -> np.ndarray:
    """Zeros, with rows of whole vectors, and one more so that a column spreads over the cache."""
    zeros = blank(*shape[:-1], whole_vectors(shape[-1]) + WIDTH)
    zeros.fill(0)
    return zeros


def padded(matrix: Tensor) -> np.ndarray:
    """A copy with rows like those of `sums`."""
    array = sums(*matrix.shape)
    array[:, : matrix.shape[1]] = matrix.numpy(force=True)
    return array


def total(parts: np.ndarray, rows: int, columns: int) -> Tensor:
    """Adds up the parts of a (parts, rows, columns) result of `sums`."""
    return torch.from_numpy(parts[:, :rows, :columns].sum(axis=0))


class Parts:
    """Runs of groups, one for each thread that is worth waking."""

    def __init__(self, rows: Rows, scattering: bool = False) -> None:
        self.rows = rows
        groups, work = len(rows.counts), rows.counts.numel() * rows.values.shape[1]
        count = max(1, min(torch.get_num_threads(), groups, work // JOB))
        self._cut(count, scattering)
        # Within one large cloud, every part's window is the whole cloud.
        if sum(map(len, self.windows)) > COPIES * len(rows.values):
            self._cut(COPIES, scattering)

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def run(self, kernel: Callable[..., None], *arguments: Any) -> None:
        threads.run(kernel, len(self), 1, self.bounds, *arguments)

    def sink(self, rows: Rows, moving: bool) -> Sink:
        (groups, k), width = rows.counts.shape, rows.values.shape[1]
        shifts = np.zeros(len(self), np.int64)
        if rows.indices is None:
            values = blank(groups * k, width)
        else:
            size, reached = len(rows.values), 0
            for part, window in enumerate(self.windows):
                if window.start < reached:
                    shifts[part], size = size - window.start, size + len(window)
                reached = max(reached, window.stop)
            values = blank(size, whole_vectors(width))
            torch.from_numpy(values).zero_()
        centres = blank(groups * (rows.centres is not None), width)
        relative = np.zeros((groups * k * (moving and rows.relative is not None), 3), np.float32)
        return Sink(values, shifts, centres, relative, sums(len(self), 3, width))

    def gradient(self, rows: Rows, sink: Sink) -> RowsGradient:
        values = torch.from_numpy(sink.values)
        for window, shift in (
            zip(self.windows, sink.shifts, strict=True) if rows.indices is not None else ()
        ):
            if shift:
                values[window.start : window.stop] += values[shift:][window.start : window.stop]
        values = values[: len(rows.values), : rows.values.shape[1]]
        centres = torch.from_numpy(sink.centres)
        relative = torch.from_numpy(sink.relative).view(-1, rows.counts.shape[1], 3)
        return values, None, None, centres, relative, total(sink.basis, 3, values.shape[1])

    def _cut(self, count: int, scattering: bool) -> None:
        self.bounds = np.arange(count + 1) * len(self.rows.counts) // count
        self.windows: list[range] = []  # the rows of the values that each part reads
        if scattering and self.rows.indices is not None:
            indices = as_array(self.rows.indices, torch.int64)
            self.windows = [range(*_window(indices[a:b])) for a, b in pairwise(self.bounds)]


@kernel
def _window(indices: np.ndarray) -> tuple[Any, Any]:
    first, last = np.uint64(2**62), -1
    for position in range(indices.size):
        index = element(indices, position)
        first, last = min(first, np.uint64(index)), max(last, index)  # padding is no minimum
    return min(np.int64(first), last + 1), last + 1
