"""The forward kernel. One head at a time goes over the listed pairs, so its tables stay near."""

import numpy as np

from pointflow.ops.cpu import threads
from pointflow.ops.cpu.compiler import inline, kernel, routine
from pointflow.ops.cpu.lanes import (
    WIDTH,
    Vector,
    element,
    exp,
    fma,
    highest,
    load,
    maximum,
    spread,
    store,
    total,
    where,
)
from pointflow.ops.window_attention.cpu.pairs import (
    KEY,
    QUERY,
    VALUE,
    Pairs,
    Problem,
    encoding,
    list_pairs,
    new_pairs,
    row_width,
    table_rows,
    table_start,
)

_LANES = np.arange(WIDTH, dtype=np.float32)


@kernel
def forward(
    queue: np.ndarray, problem: Problem, attended: np.ndarray, log_sums: np.ndarray
) -> None:
    pairs, size = new_pairs(problem.room), problem.pieces * WIDTH
    for start, stop in threads.claim(queue):
        while start < stop:
            queries = problem.members[start : start + list_pairs(problem, pairs, start, stop)]
            for head in range(problem.heads):
                score(problem, pairs, queries, head)
                _softmax(pairs, queries, head, log_sums)
                for column in range(head * size, (head + 1) * size, WIDTH):
                    _sum_values(problem, pairs, queries, column, attended)
            start += len(queries)


@routine
def score(problem: Problem, pairs: Pairs, queries: np.ndarray, head: int) -> None:
    """Fills in the pairs' logits."""
    qkv, tables, width = problem.qkv, problem.tables, row_width(problem)
    pairs.logits[: pairs.bounds[len(queries)]] = 0
    for piece in range(problem.pieces):
        column = (head * problem.pieces + piece) * WIDTH
        start = table_start(problem, column)
        for number in range(len(queries)):
            q = load(qkv, queries[number] * 3 * width + column) * problem.scale
            for pair in range(pairs.bounds[number], pairs.bounds[number + 1]):
                k = load(qkv, element(pairs.keys, pair) + width + column)
                rows = table_rows(pairs, pair, start)
                by_key = k * (q + encoding(tables, rows, KEY))
                pairs.logits[np.uint64(pair)] += total(
                    fma(q, encoding(tables, rows, QUERY), by_key)
                )


@inline
def _own_logits(pairs: Pairs, first: int, stop: int) -> Vector:
    return where(load(_LANES, 0) < stop - first, load(pairs.logits, first), -np.inf)


@routine
def _softmax(pairs: Pairs, queries: np.ndarray, head: int, log_sums: np.ndarray) -> None:
    """A query's last vector of weights runs into the next query's, which are written later."""
    for number in range(len(queries)):
        start, stop = pairs.bounds[number], pairs.bounds[number + 1]
        tops, sums = spread(np.float32(-np.inf)), spread(np.float32(0))
        for first in range(start, stop, WIDTH):
            tops = maximum(tops, _own_logits(pairs, first, stop))
        top = highest(tops)
        for first in range(start, stop, WIDTH):
            weights = exp(_own_logits(pairs, first, stop) - top)
            store(pairs.weights, first, weights)
            sums += weights
        denominator = total(sums)
        for first in range(start, stop, WIDTH):
            store(pairs.weights, first, load(pairs.weights, first) * (np.float32(1) / denominator))
        log_sums[queries[number], head] = top + np.log(denominator)


@routine
def _sum_values(
    problem: Problem, pairs: Pairs, queries: np.ndarray, column: int, attended: np.ndarray
) -> None:
    width, start = row_width(problem), table_start(problem, column)
    for number in range(len(queries)):
        sums = spread(np.float32(0))
        for pair in range(pairs.bounds[number], pairs.bounds[number + 1]):
            v = load(problem.qkv, element(pairs.keys, pair) + 2 * width + column)
            v += encoding(problem.tables, table_rows(pairs, pair, start), VALUE)
            sums = fma(v, element(pairs.weights, pair), sums)
        store(attended, queries[number] * width + column, sums)
