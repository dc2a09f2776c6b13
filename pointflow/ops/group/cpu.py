"""Gathering and its transpose on a CPU.

Torch's own scatter sorts the indices first, and sums bfloat16 in bfloat16. Here each thread owns a
range of rows and adds to them in the order of the indices, so the bits never vary.
"""

import numpy as np
import torch
from torch import Tensor

from pointflow.ops.cpu import threads
from pointflow.ops.cpu.compiler import kernel
from pointflow.ops.group import reference
from pointflow.ops.group.bits import BITS

# Values that make it worth waking a thread.
JOB = 2**18
# Every thread of a scatter reads all the indices. With narrow rows, that is most of the work.
CHANNELS_PER_THREAD = 8


def gather(values: Tensor, indices: Tensor) -> Tensor:
    """(N, C) -> (M, k, C)."""
    if values.itemsize not in BITS or values.numel() == 0 or indices.numel() == 0:
        return reference.gather(values, indices)
    source = values.detach().contiguous().view(BITS[values.itemsize]).numpy()
    # NumPy asks for huge pages and torch does not, which decides the time for a large result.
    grouped = np.empty((*indices.shape, values.shape[1]), source.dtype)
    flat = grouped.reshape(-1, values.shape[1])
    threads.run(_gather, len(flat), JOB // flat.shape[1], source, indices.numpy().ravel(), flat)
    return torch.from_numpy(grouped).view(values.dtype)


def scatter(grouped: Tensor, indices: Tensor, rows: int) -> Tensor:
    """(M, k, C) -> (rows, C): the sum of all that each row was gathered into."""
    if grouped.dtype not in (torch.bfloat16, torch.float32, torch.float64):
        return reference.scatter(grouped, indices, rows)
    terms = grouped.detach().contiguous().flatten(0, 1)
    channels = terms.shape[1]
    sums = np.zeros((rows, channels), np.float64 if terms.itemsize == 8 else np.float32)
    step = rows_per_thread(rows, len(terms), channels)
    if terms.dtype == torch.bfloat16:
        terms = terms.view(torch.int16)
    threads.run(_scatter, rows, step, terms.numpy(), indices.numpy().ravel(), sums)
    return torch.from_numpy(sums).to(grouped.dtype)


def rows_per_thread(rows: int, entries: int, channels: int) -> int:
    """How many of the rows of a scatter each thread should own."""
    useful = min(channels // CHANNELS_PER_THREAD, entries * channels // JOB)
    return -(-rows // max(1, min(torch.get_num_threads(), useful)))


@kernel
def _gather(
    queue: np.ndarray, values: np.ndarray, indices: np.ndarray, grouped: np.ndarray
) -> None:
    for start, stop in threads.claim(queue):
        for entry in range(start, stop):
            row = indices[entry]
            if row < 0:
                for channel in range(values.shape[1]):
                    grouped[entry, channel] = 0
            else:
                for channel in range(values.shape[1]):
                    grouped[entry, channel] = values[row, channel]


@kernel
def _scatter(queue: np.ndarray, terms: np.ndarray, indices: np.ndarray, sums: np.ndarray) -> None:
    for start, stop in threads.claim(queue):
        for entry in range(len(indices)):
            row = indices[entry]
            if not start <= row < stop:
                continue
            if terms.itemsize == 2:  # a bfloat16 is the high half of a float32
                for channel in range(sums.shape[1]):
                    widened = np.int32(np.int32(terms[entry, channel]) << 16)
                    sums[row, channel] += widened.view(np.float32)
            else:
                for channel in range(sums.shape[1]):
                    sums[row, channel] += terms[entry, channel]
