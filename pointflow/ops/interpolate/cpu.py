"""A weighted gather and its transpose on a CPU. As in `group`, the bits never vary."""

import numpy as np
from torch import Tensor

from pointflow.ops.cpu import threads
from pointflow.ops.cpu.compiler import kernel
from pointflow.ops.group.cpu import JOB, rows_per_thread


def weighted_gather(values: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """(N, C) -> (M, C), summed in the dtype of `weights`."""
    sums = weights.new_empty((len(indices), values.shape[1]))
    step = JOB // max(1, indices.shape[1] * values.shape[1])
    threads.run(_gather, len(sums), step, *_arrays(values, indices, weights, sums))
    return sums.to(values.dtype)


def weighted_scatter(values: Tensor, indices: Tensor, weights: Tensor, rows: int) -> Tensor:
    """(M, C) -> (rows, C), summed in the dtype of `weights`."""
    sums = weights.new_zeros((rows, values.shape[1]))
    step = rows_per_thread(rows, indices.numel(), values.shape[1])
    threads.run(_scatter, rows, step, *_arrays(values, indices, weights, sums))
    return sums.to(values.dtype)


def _arrays(values: Tensor, indices: Tensor, weights: Tensor, sums: Tensor) -> list[np.ndarray]:
    tensors = (values.to(weights.dtype), indices, weights, sums)
    return [tensor.detach().contiguous().numpy() for tensor in tensors]


@kernel
def _gather(
    queue: np.ndarray,
    values: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    for start, stop in threads.claim(queue):
        for query in range(start, stop):
            sums[query] = 0
            for neighbour in range(indices.shape[1]):
                row, weight = indices[query, neighbour], weights[query, neighbour]
                if row >= 0:
                    for channel in range(sums.shape[1]):
                        sums[query, channel] += weight * values[row, channel]


@kernel
def _scatter(
    queue: np.ndarray,
    values: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    for start, stop in threads.claim(queue):
        for query in range(len(indices)):
            for neighbour in range(indices.shape[1]):
                row, weight = indices[query, neighbour], weights[query, neighbour]
                if start <= row < stop:
                    for channel in range(sums.shape[1]):
                        sums[row, channel] += weight * values[query, channel]
