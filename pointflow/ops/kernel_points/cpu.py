"""Kernel point sums on a CPU. A vector holds 16 kernel points, and no weight is written out."""

import numpy as np
from torch import Tensor
from torch.nn.functional import pad

from pointflow.ops.cpu import threads
from pointflow.ops.cpu.compiler import inline, kernel
from pointflow.ops.cpu.lanes import (
    WIDTH,
    Vector,
    aligned,
    element,
    fma,
    load,
    maximum,
    read,
    spread,
    sqrt,
    store,
    total,
    write,
)
from pointflow.ops.group.cpu import JOB, rows_per_thread


def gather(features: Tensor, points: Tensor, indices: Tensor, offsets: Tensor) -> Tensor:
    """(N, C) -> (N, C, K)."""
    sums = features.new_empty((features.numel(), len(offsets)))
    step = JOB // max(1, indices.shape[1] * features.shape[1])
    threads.run(_gather, len(points), step, *_arrays(features, points, indices, offsets, sums))
    return sums.view(*features.shape, len(offsets))


def scatter(sums: Tensor, points: Tensor, indices: Tensor, offsets: Tensor) -> Tensor:
    """(N, C, K) -> (N, C). As in `group`, each thread owns a range of rows."""
    features = sums.new_zeros(sums.shape[:2])
    step = rows_per_thread(len(points), indices.numel(), sums.shape[1] * WIDTH)
    arrays = _arrays(features, points, indices, offsets, sums.flatten(0, 1))
    threads.run(_scatter, len(points), step, *arrays)
    return features


def _arrays(
    features: Tensor, points: Tensor, indices: Tensor, offsets: Tensor, sums: Tensor
) -> list[np.ndarray]:
    by_axis = pad(offsets.T, (0, -len(offsets) % WIDTH))
    return [
        each.detach().contiguous().numpy() for each in (features, points, indices, by_axis, sums)
    ]


@inline
def _weights(points: np.ndarray, centre: int, row: int, offsets: np.ndarray, first: int) -> Vector:
    squares = spread(np.float32(0))
    for axis in range(3):
        relative = element(points, 3 * row + axis) - element(points, 3 * centre + axis)
        step = load(offsets, (axis, first)) - relative
        squares = fma(step, step, squares)
    return maximum(1 - sqrt(squares), 0)


@kernel
def _gather(
    queue: np.ndarray,
    features: np.ndarray,
    points: np.ndarray,
    indices: np.ndarray,
    offsets: np.ndarray,
    sums: np.ndarray,
) -> None:
    k, channels = indices.shape[1], features.shape[1]
    weights, starts = aligned(k, np.float32), np.empty(k, np.int64)
    for start, stop in threads.claim(queue):
        for centre in range(start, stop):
            for first in range(0, sums.shape[1], WIDTH):
                found = 0
                for row in indices[centre]:
                    if row >= 0:
                        store(weights, found, _weights(points, centre, row, offsets, first))
                        starts[found] = row * channels
                        found += 1
                for channel in range(channels):
                    summed = spread(np.float32(0))
                    for each in range(found):
                        feature = element(features, element(starts, each) + channel)
                        summed = fma(load(weights, each), feature, summed)
                    write(sums, centre * channels + channel, first, summed)


@kernel
def _scatter(
    queue: np.ndarray,
    features: np.ndarray,
    points: np.ndarray,
    indices: np.ndarray,
    offsets: np.ndarray,
    sums: np.ndarray,
) -> None:
    channels = features.shape[1]
    for start, stop in threads.claim(queue):
        for centre in range(len(points)):
            for row in indices[centre]:
                if not start <= row < stop:
                    continue
                for first in range(0, sums.shape[1], WIDTH):
                    weights = _weights(points, centre, row, offsets, first)
                    for channel in range(channels):
                        terms = weights * read(sums, centre * channels + channel, first)
                        features[row, channel] += total(terms)
