"""Lists the pairs of a few queries at a time, into arrays that stay in the cache."""

from typing import NamedTuple

import numpy as np

from pointflow.ops.cpu.compiler import inline, kernel, routine
from pointflow.ops.cpu.lanes import (
    WIDTH,
    Vector,
    element,
    floor,
    load,
    loader,
    maximum,
    minimum,
    prefetch,
    store,
    to_int32,
)
from pointflow.ops.window_attention.windows import DENSE, SPARSE

# A row of the tables, like a point's row of qkv, has a part for each of these.
QUERY, KEY, VALUE = range(3)
TABLE_ROW = 3 * WIDTH

_triple = loader(4)


class Problem(NamedTuple):
    """Each head is padded to whole vectors, its pieces. The flat arrays are read by offset."""

    qkv: np.ndarray  # (N, 3, heads, pieces, 16), flat
    tables: np.ndarray  # (heads, pieces, 3 L, 3, 16), flat
    members: np.ndarray
    spans: np.ndarray
    positions: np.ndarray  # (N, 4)
    middles: np.ndarray  # (4,) float32: the middle row of each axis's table
    heads: int
    pieces: int
    length: int  # L
    room: int  # pairs listed at once: at least those of any one query
    scale: np.float32
    inverse_step: np.float32
    slack: np.float32


class Pairs(NamedTuple):
    bounds: np.ndarray  # where each query's pairs start and stop
    slots: np.ndarray  # of the keys, in `members`
    keys: np.ndarray  # offsets of their rows in qkv
    rows: np.ndarray  # four a pair: the offsets of its three rows in a piece's table
    logits: np.ndarray
    weights: np.ndarray


@kernel
def new_pairs(room: int) -> Pairs:
    return Pairs(
        np.zeros(room + 1, np.int64),
        np.empty(room, np.int64),
        np.empty(room, np.int64),
        np.empty(4 * room, np.int32),
        np.zeros(room + WIDTH, np.float32),
        np.zeros(room + WIDTH, np.float32),
    )


@inline
def row_width(problem: Problem) -> int:
    """Values in a point's queries, over all heads."""
    return problem.heads * problem.pieces * WIDTH


@inline
def table_start(problem: Problem, column: int) -> int:
    """The offset of the table of the piece that starts at `column`."""
    return column * 9 * problem.length


@inline
def prefetch_row(array: np.ndarray, row: int, width: int) -> None:
    """Points are stored in no spatial order, so the processor cannot foresee their rows."""
    for column in range(0, width, 2 * WIDTH):
        prefetch(array, row * width + column)


@routine
def list_pairs(problem: Problem, pairs: Pairs, start: int, stop: int) -> int:
    """Lists as many queries of `members[start:stop]` as there is room for, and counts them."""
    spans, width, pair = problem.spans, 3 * row_width(problem), 0
    middles, lowest = _triple(problem.middles, 0), -(problem.length // 2)
    highest = lowest + problem.length - 1
    for number in range(min(stop - start, problem.room)):
        query = problem.members[start + number]
        dense = spans[query, DENSE, 1] - spans[query, DENSE, 0]
        sparse = spans[query, SPARSE, 1] - spans[query, SPARSE, 0]
        if pair + max(dense, 0) + max(sparse, 0) > problem.room:
            return number
        prefetch_row(problem.qkv, query, width)
        position, window = _triple(problem.positions, query), spans[query, DENSE, 0]
        for kind in range(SPARSE + 1):
            for slot in range(spans[query, kind, 0], spans[query, kind, 1]):
                key = element(problem.members, slot)
                offset = position - _triple(problem.positions, key)
                steps = floor((offset - problem.slack) * problem.inverse_step)
                rows = minimum(maximum(steps, lowest), highest) + middles
                store(pairs.rows, 4 * pair, to_int32(rows * TABLE_ROW))
                pairs.slots[np.uint64(pair)], pairs.keys[np.uint64(pair)] = slot, key * width
                # A sparse key in the query's own window is listed already, so it is overwritten.
                pair += (kind == DENSE) | (element(spans, 6 * key) != window)
        pairs.bounds[number + 1] = pair
    return min(stop - start, problem.room)


@inline
def table_rows(pairs: Pairs, pair: int, start: int) -> tuple[int, int, int]:
    rows, at = pairs.rows, 4 * pair
    return start + element(rows, at), start + element(rows, at + 1), start + element(rows, at + 2)


@inline
def encoding(tables: np.ndarray, rows: tuple[int, int, int], role: int) -> Vector:
    x, y, z = rows
    at = role * WIDTH
    return load(tables, x + at) + load(tables, y + at) + load(tables, z + at)
