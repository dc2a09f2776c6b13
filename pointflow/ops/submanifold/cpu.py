"""Submanifold convolution on a CPU. Only the pairs that exist are multiplied, a tile at a time.

Each sum belongs to one thread and has a fixed order, so the bits never vary.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pointflow.ops.cpu import threads
from pointflow.ops.cpu.compiler import inline, kernel
from pointflow.ops.cpu.lanes import WIDTH, load, read, store, write
from pointflow.ops.cpu.matmul import matmul, zeros

# Voxels that share one reading of the weights.
TILE = 256
# Pairs in one product for the weight's gradient.
PAIRS = 64


def find(keys: Tensor, order: Tensor, columns: list[int], size: int) -> Tensor:
    """The wanted keys are sorted too, so a merge takes the place of the searches."""
    neighbours = np.empty((len(columns), size, len(keys)), np.int32)
    threads.run(_find, len(columns), 1, keys.numpy(), order.numpy(), np.array(columns), neighbours)
    return torch.from_numpy(neighbours).flatten(0, 1)


def convolve(features: Tensor, weight: Tensor, neighbours: Tensor) -> Tensor:
    """(N, C_in) and (steps, C_in, C_out) -> (N, C_out)."""
    sums = features.new_empty((len(features), weight.shape[2]), dtype=torch.float32)
    if missing := -weight.shape[2] % WIDTH:
        weight = pad(weight, (0, missing))
    step = min(TILE, -(-len(sums) // torch.get_num_threads()))
    threads.run(_convolve, len(sums), step, *_arrays(features, weight, neighbours, sums))
    return sums


def correlate(features: Tensor, gradient: Tensor, neighbours: Tensor) -> Tensor:
    """(N, C_in) and (N, C_out) -> the weight's gradient."""
    shape = len(neighbours), features.shape[1], gradient.shape[1]
    sums = features.new_empty(shape, dtype=torch.float32)
    threads.run(_correlate, len(sums), 1, *_arrays(features, gradient, neighbours, sums))
    return sums


def _arrays(features: Tensor, other: Tensor, neighbours: Tensor, sums: Tensor) -> list[np.ndarray]:
    tensors = features.float(), other.float(), neighbours, sums
    return [each.detach().contiguous().numpy() for each in tensors]


@kernel
def _find(
    queue: np.ndarray, keys: np.ndarray, order: np.ndarray, columns: np.ndarray, found: np.ndarray
) -> None:
    for column, _ in threads.claim(queue):
        found[column] = -1
        first = 0
        for own in range(len(keys)):
            lowest = keys[own] + columns[column]
            while first < len(keys) and keys[first] < lowest:
                first += 1
            other = first
            while other < len(keys) and keys[other] < lowest + found.shape[1]:
                found[column, keys[other] - lowest, order[own]] = order[other]
                other += 1


@inline
def _fetch(scratch: np.ndarray, slot: int, values: np.ndarray, row: int) -> None:
    for column in range(0, values.shape[1], WIDTH):
        store(scratch, (slot, column), read(values, row, column))


@kernel
def _convolve(
    queue: np.ndarray,
    features: np.ndarray,
    weight: np.ndarray,
    neighbours: np.ndarray,
    sums: np.ndarray,
) -> None:
    inputs, outputs = features.shape[1], sums.shape[1]
    gathered, products = zeros(TILE, inputs + WIDTH), zeros(TILE, outputs + WIDTH)
    centres = np.empty(TILE, np.int64)
    for start, stop in threads.claim(queue):
        sums[start:stop] = 0
        for step in range(len(weight)):
            pairs = 0
            for centre in range(start, stop):  # with no branch, which could not be predicted
                centres[pairs] = centre
                pairs += neighbours[step, centre] >= 0
            for pair in range(pairs):
                _fetch(gathered, pair, features, neighbours[step, centres[pair]])
            matmul(products, gathered, weight[step], pairs, inputs, False, False)
            for pair in range(pairs):
                centre = centres[pair]
                for column in range(0, outputs, WIDTH):
                    added = read(sums, centre, column) + load(products, (pair, column))
                    write(sums, centre, column, added)


@kernel
def _correlate(
    queue: np.ndarray,
    features: np.ndarray,
    gradient: np.ndarray,
    neighbours: np.ndarray,
    sums: np.ndarray,
) -> None:
    inputs, outputs = sums.shape[1:]
    gathered, pulls = zeros(PAIRS, inputs + WIDTH), zeros(PAIRS, outputs + WIDTH)
    total, centres = zeros(inputs, outputs + WIDTH), np.empty(PAIRS, np.int64)
    for step, _ in threads.claim(queue):
        centre, begun = 0, False
        while centre < len(features):
            pairs = 0
            while pairs < PAIRS and centre < len(features):
                centres[pairs] = centre
                pairs += neighbours[step, centre] >= 0
                centre += 1
            for pair in range(pairs):
                _fetch(gathered, pair, features, neighbours[step, centres[pair]])
                _fetch(pulls, pair, gradient, centres[pair])
            matmul(total, gathered, pulls, inputs, pairs, True, begun)
            begun = True
        for row in range(inputs):
            for column in range(0, outputs, WIDTH):
                write(sums[step], row, column, load(total, (row, column)))
