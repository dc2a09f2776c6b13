"""The backward kernel, which computes the logits again.

A part is a run of whole windows, so it alone adds to its dense keys. For sparse keys and tables it
has sums of its own. So there are no atomics, and the bits are the same on every run.
"""

from typing import NamedTuple

import numpy as np

from pointflow.ops.cpu import threads
from pointflow.ops.cpu.compiler import inline, kernel, routine
from pointflow.ops.cpu.lanes import WIDTH, Vector, element, exp, fma, load, spread, store, total
from pointflow.ops.window_attention.cpu.forward import score
from pointflow.ops.window_attention.cpu.pairs import (
    KEY,
    QUERY,
    VALUE,
    Pairs,
    Problem,
    encoding,
    list_pairs,
    new_pairs,
    prefetch_row,
    row_width,
    table_rows,
    table_start,
)


class Flow(NamedTuple):
    gradient: np.ndarray  # (N, heads, pieces, 16), flat
    attended: np.ndarray  # likewise
    log_sums: np.ndarray  # (N, heads)
    to_qkv: np.ndarray  # like qkv, followed by each part's rows for its sparse keys
    to_tables: np.ndarray  # (parts, like the tables)
    bounds: np.ndarray  # (parts + 1,) in `members`
    shifts: np.ndarray  # (parts,) from a sparse key's slot to its row of `to_qkv`


@kernel
def backward(queue: np.ndarray, problem: Problem, flow: Flow) -> None:
    pairs, size, width = new_pairs(problem.room), problem.pieces * WIDTH, row_width(problem)
    targets, slopes = np.empty(problem.room, np.int64), np.zeros_like(pairs.weights)
    for part, _ in threads.claim(queue):
        start, stop, to_tables = flow.bounds[part], flow.bounds[part + 1], flow.to_tables[part]
        while start < stop:
            queries = problem.members[start : start + list_pairs(problem, pairs, start, stop)]
            for query in queries:
                prefetch_row(flow.gradient, query, width)
                prefetch_row(flow.attended, query, width)
                prefetch_row(flow.to_qkv, query, 3 * width)
            for pair in range(pairs.bounds[len(queries)]):
                slot = pairs.slots[pair]
                own_row = (slot + flow.shifts[part]) * 3 * width
                targets[pair] = pairs.keys[pair] if slot < len(problem.spans) else own_row
            for head in range(problem.heads):
                score(problem, pairs, queries, head)
                _weigh(problem, flow, pairs, queries, head, slopes)
                for column in range(head * size, (head + 1) * size, WIDTH):
                    _spread_back(problem, flow, pairs, queries, column, slopes, targets, to_tables)
            start += len(queries)


@routine
def _weigh(
    problem: Problem, flow: Flow, pairs: Pairs, queries: np.ndarray, head: int, slopes: np.ndarray
) -> None:
    """Fills in the pairs' weights, and as `slopes` the gradients of their logits."""
    width, size = row_width(problem), problem.pieces * WIDTH
    for number in range(len(queries)):
        own, products = queries[number] * width + head * size, spread(np.float32(0))
        for at in range(own, own + size, WIDTH):
            products = fma(load(flow.gradient, at), load(flow.attended, at), products)
        log_sum, mean = flow.log_sums[queries[number], head], total(products)
        for first in range(pairs.bounds[number], pairs.bounds[number + 1], WIDTH):
            store(pairs.weights, first, exp(load(pairs.logits, first) - log_sum))
            store(slopes, first, spread(-mean))
    for column in range(head * size, (head + 1) * size, WIDTH):
        start = table_start(problem, column)
        for number in range(len(queries)):
            gradient = load(flow.gradient, queries[number] * width + column)
            for pair in range(pairs.bounds[number], pairs.bounds[number + 1]):
                v = load(problem.qkv, element(pairs.keys, pair) + 2 * width + column)
                v += encoding(problem.tables, table_rows(pairs, pair, start), VALUE)
                slopes[np.uint64(pair)] += total(gradient * v)
    for first in range(0, pairs.bounds[len(queries)], WIDTH):
        store(slopes, first, load(slopes, first) * load(pairs.weights, first))


@inline
def _add(array: np.ndarray, at: int, term: Vector) -> None:
    store(array, at, load(array, at) + term)


@inline
def _add_to_rows(tables: np.ndarray, rows: tuple[int, int, int], role: int, term: Vector) -> None:
    _add(tables, rows[0] + role * WIDTH, term)
    _add(tables, rows[1] + role * WIDTH, term)
    _add(tables, rows[2] + role * WIDTH, term)


@routine
def _spread_back(
    problem: Problem,
    flow: Flow,
    pairs: Pairs,
    queries: np.ndarray,
    column: int,
    slopes: np.ndarray,
    targets: np.ndarray,
    to_tables: np.ndarray,
) -> None:
    qkv, tables, width = problem.qkv, problem.tables, row_width(problem)
    start = table_start(problem, column)
    for number in range(len(queries)):
        own = queries[number] * 3 * width + column
        q, to_q = load(qkv, own) * problem.scale, spread(np.float32(0))
        gradient = load(flow.gradient, queries[number] * width + column)
        for pair in range(pairs.bounds[number], pairs.bounds[number + 1]):
            k = load(qkv, element(pairs.keys, pair) + width + column)
            rows, slope = table_rows(pairs, pair, start), element(slopes, pair)
            target, to_v = element(targets, pair) + column, gradient * element(pairs.weights, pair)
            to_q = fma(k + encoding(tables, rows, QUERY), slope, to_q)
            _add(flow.to_qkv, target + width, (q + encoding(tables, rows, KEY)) * slope)
            _add(flow.to_qkv, target + 2 * width, to_v)
            _add_to_rows(to_tables, rows, QUERY, q * slope)
            _add_to_rows(to_tables, rows, KEY, k * slope)
            _add_to_rows(to_tables, rows, VALUE, to_v)
        store(flow.to_qkv, own, to_q * problem.scale)
