"""Patch attention on a CPU, where torch's own is slow on narrow heads.

A vector holds 16 queries, so the softmax never works across lanes. One thread takes a whole head
of a patch, so the bits never vary.
"""

import numpy as np
import torch
from torch import Tensor

from pointflow.ops.cpu import threads
from pointflow.ops.cpu.compiler import kernel, routine
from pointflow.ops.cpu.lanes import WIDTH, exp, load, maximum, read, store, write
from pointflow.ops.cpu.matmul import matmul, zeros

# A block of logits, which stays in the first-level cache.
KEYS, QUERIES = 32, 64


def attend(qkv: Tensor) -> tuple[Tensor, Tensor]:
    patches, count, _, heads, size = qkv.shape
    attended, log_sums = (
        qkv.new_empty(patches, count, heads, size),
        qkv.new_empty(patches, count, heads),
    )
    threads.run(_forward, patches * heads, 1, _rows(qkv), _rows(attended), log_sums.numpy())
    return attended, log_sums


def attend_backward(qkv: Tensor, attended: Tensor, log_sums: Tensor, gradient: Tensor) -> Tensor:
    to_qkv = qkv.new_empty(qkv.shape)
    # What the softmax's gradient subtracts from that of each of a query's weights.
    means = torch.linalg.vecdot(gradient, attended)
    numbers = (each.detach().contiguous().numpy() for each in (log_sums, means))
    arrays = _rows(qkv), _rows(gradient), *numbers, _rows(to_qkv)
    threads.run(_backward, qkv.shape[0] * qkv.shape[3], 1, *arrays)
    return to_qkv


def _rows(heads: Tensor) -> np.ndarray:
    return heads.detach().contiguous().flatten(0, -2).numpy()


@routine
def _copy(
    block: np.ndarray, rows: np.ndarray, first: int, step: int, count: int, scale: float
) -> None:
    """Every `step`-th of the rows from `first` on."""
    for row in range(count):
        for column in range(0, rows.shape[1], WIDTH):
            store(block, (row, column), read(rows, first + row * step, column) * scale)


@routine
def _copy_back(block: np.ndarray, rows: np.ndarray, first: int, step: int, count: int) -> None:
    for row in range(count):
        for column in range(0, rows.shape[1], WIDTH):
            write(rows, first + row * step, column, load(block, (row, column)))


@routine
def _transpose(turned: np.ndarray, block: np.ndarray, rows: int, columns: int) -> None:
    for row in range(rows):
        for column in range(columns):
            turned[np.uint64(column), np.uint64(row)] = block[np.uint64(row), np.uint64(column)]


@kernel
def _forward(
    queue: np.ndarray, qkv: np.ndarray, attended: np.ndarray, log_sums: np.ndarray
) -> None:
    (_, count, heads), size, step = log_sums.shape, qkv.shape[1], 3 * log_sums.shape[2]
    k, v, block = zeros(count, size), zeros(count, size), zeros(QUERIES, size)
    q_turned, sums = zeros(size, QUERIES), zeros(size, QUERIES + WIDTH)
    weights, tops, totals = (
        zeros(KEYS, QUERIES + WIDTH),
        zeros(1, QUERIES)[0],
        zeros(1, QUERIES)[0],
    )
    for job, _ in threads.claim(queue):
        patch, head = divmod(job, heads)
        base = patch * count * step + head
        _copy(k, qkv, base + heads, step, count, 1.0)
        _copy(v, qkv, base + 2 * heads, step, count, 1.0)
        for start in range(0, count, QUERIES):
            queries = min(QUERIES, count - start)
            _copy(block, qkv, base + start * step, step, queries, size**-0.5)
            _transpose(q_turned, block, queries, size)
            sums[:], tops[:], totals[:] = 0, -np.inf, 0
            for first in range(0, count, KEYS):
                keys = min(KEYS, count - first)
                matmul(weights, k[first:], q_turned, keys, size, False, False)
                _soften(weights, keys, tops, totals, sums)
                matmul(sums, v[first:], weights, size, keys, True, True)
            for row in range(size):
                for lane in range(0, QUERIES, WIDTH):
                    store(sums, (row, lane), load(sums, (row, lane)) / load(totals, lane))
            _transpose(block, sums, size, queries)
            _copy_back(block, attended, (patch * count + start) * heads + head, heads, queries)
            for query in range(queries):
                log_sums[patch, start + query, head] = tops[query] + np.log(totals[query])


@routine
def _soften(
    logits: np.ndarray, keys: int, tops: np.ndarray, totals: np.ndarray, sums: np.ndarray
) -> None:
    """One step of the online softmax. The logits become weights, and earlier sums fade to match."""
    for lane in range(0, QUERIES, WIDTH):
        top = load(tops, lane)
        for key in range(keys):
            top = maximum(top, load(logits, (key, lane)))
        fade = exp(load(tops, lane) - top)
        total = load(totals, lane) * fade
        for key in range(keys):
            weight = exp(load(logits, (key, lane)) - top)
            store(logits, (key, lane), weight)
            total += weight
        store(tops, lane, top)
        store(totals, lane, total)
        for row in range(len(sums)):
            store(sums, (row, lane), load(sums, (row, lane)) * fade)


@kernel
def _backward(
    queue: np.ndarray,
    qkv: np.ndarray,
    gradient: np.ndarray,
    log_sums: np.ndarray,
    means: np.ndarray,
    to_qkv: np.ndarray,
) -> None:
    (_, count, heads), size, step = log_sums.shape, qkv.shape[1], 3 * log_sums.shape[2]
    k, v, scale = zeros(count, size), zeros(count, size), size**-0.5
    to_k, to_v = zeros(count, size + WIDTH), zeros(count, size + WIDTH)
    q, pull, numbers = zeros(QUERIES, size), zeros(QUERIES, size), zeros(2, QUERIES)
    q_turned, pull_turned = zeros(size, QUERIES), zeros(size, QUERIES)
    weights, slopes = zeros(KEYS, QUERIES + WIDTH), zeros(KEYS, QUERIES + WIDTH)
    to_q = zeros(size, QUERIES + WIDTH)
    for job, _ in threads.claim(queue):
        patch, head = divmod(job, heads)
        base = patch * count * step + head
        _copy(k, qkv, base + heads, step, count, 1.0)
        _copy(v, qkv, base + 2 * heads, step, count, 1.0)
        for start in range(0, count, QUERIES):
            queries = min(QUERIES, count - start)
            _copy(q, qkv, base + start * step, step, queries, scale)
            _copy(pull, gradient, (patch * count + start) * heads + head, heads, queries, 1.0)
            _transpose(q_turned, q, queries, size)
            _transpose(pull_turned, pull, queries, size)
            for query in range(queries):
                place = patch, start + query, head
                numbers[0, query], numbers[1, query] = log_sums[place], means[place]
            for first in range(0, count, KEYS):
                keys = min(KEYS, count - first)
                matmul(weights, k[first:], q_turned, keys, size, False, False)
                matmul(slopes, v[first:], pull_turned, keys, size, False, False)
                _soften_backward(weights, slopes, keys, numbers)
                matmul(to_v[first:], weights, pull, keys, queries, False, start > 0)
                matmul(to_k[first:], slopes, q, keys, queries, False, start > 0)
                matmul(to_q, k[first:], slopes, size, keys, True, first > 0)
            to_q *= np.float32(scale)
            _transpose(q, to_q, size, queries)
            _copy_back(q, to_qkv, base + start * step, step, queries)
        _copy_back(to_k, to_qkv, base + heads, step, count)
        _copy_back(to_v, to_qkv, base + 2 * heads, step, count)


@routine
def _soften_backward(
    logits: np.ndarray, slopes: np.ndarray, keys: int, numbers: np.ndarray
) -> None:
    """The logits become weights, and the weights' gradients those of the logits."""
    for lane in range(0, QUERIES, WIDTH):
        log_sum, mean = load(numbers, (0, lane)), load(numbers, (1, lane))
        for key in range(keys):
            weight = exp(load(logits, (key, lane)) - log_sum)
            store(logits, (key, lane), weight)
            store(slopes, (key, lane), (load(slopes, (key, lane)) - mean) * weight)
