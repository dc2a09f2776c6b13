"""Walks the pairs of a tile of points, which all take their next partner at once."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from pointflow.ops.cuda.rows import cells, load_rows
from pointflow.ops.window_attention import windows

# The parts of qkv and of the tables.
QUERY, KEY, VALUE = map(tl.constexpr, range(3))
DENSE, SPARSE, SERVED = map(tl.constexpr, (windows.DENSE, windows.SPARSE, windows.SERVED))


class Problem(NamedTuple):
    """All contiguous."""

    qkv: Tensor
    tables: Tensor
    members: Tensor
    spans: Tensor
    positions: Tensor
    heads: int
    head_size: int
    length: int
    scale: float
    inverse_step: float
    slack: float


class Tile(NamedTuple):
    """Some points, one head of them, and the two spans in which their partners lie."""

    point: tl.tensor
    present: tl.tensor
    head: tl.tensor
    channel: tl.tensor
    dense_start: tl.tensor
    dense: tl.tensor  # how many
    other_start: tl.tensor
    partners: tl.tensor  # in both


@triton.jit
def select(
    problem: Problem,
    order: tl.tensor,
    count: tl.tensor,
    first: tl.tensor,
    head: tl.tensor,
    OTHER: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> Tile:
    slot = first + tl.arange(0, HEIGHT)
    present = slot < count
    point = tl.load(order + slot, present, other=0)
    dense_start, dense = _span(problem, point, present, DENSE)
    other_start, others = _span(problem, point, present, OTHER)
    channel = tl.arange(0, WIDTH)
    return Tile(point, present, head, channel, dense_start, dense, other_start, dense + others)


@triton.jit
def _span(problem: Problem, point: tl.tensor, present: tl.tensor, KIND: tl.constexpr) -> tl.tuple:
    span = problem.spans + point * 6 + KIND * 2
    start = tl.load(span, present, other=0)
    return start, (tl.load(span + 1, present, other=0) - start).to(tl.int32)


@triton.jit
def next_partner(problem: Problem, tile: Tile, step: tl.tensor) -> tl.tuple:
    """Each point's partner, and whether it counts. One that has none gets itself."""
    is_dense, listed = step < tile.dense, step < tile.partners
    slot = tl.where(is_dense, tile.dense_start + step, tile.other_start + step - tile.dense)
    partner = tl.where(listed, tl.load(problem.members + slot, listed, other=0), tile.point)
    # One from the point's own window was among the dense ones already.
    window = tl.load(problem.spans + partner * 6, tile.present, other=0)
    return partner, listed & (is_dense | (window != tile.dense_start))


@triton.jit
def load_head(problem: Problem, tile: Tile, table: tl.tensor, row: tl.tensor) -> tl.tensor:
    """The tile's head in some rows of a (rows, heads, d) table, in float32."""
    line = row * problem.heads + tile.head
    return load_rows(table, line, tile.present, tile.channel, problem.head_size).to(tl.float32)


@triton.jit
def store_head(
    problem: Problem, tile: Tile, table: tl.tensor, row: tl.tensor, x: tl.tensor
) -> None:
    line = row * problem.heads + tile.head
    pointers, mask = cells(table, line, tile.present, tile.channel, problem.head_size)
    tl.store(pointers, x.to(table.dtype.element_ty), mask)


@triton.jit
def load_part(problem: Problem, tile: Tile, point: tl.tensor, ROLE: tl.constexpr) -> tl.tensor:
    """Scaled queries, or keys, or values."""
    x = load_head(problem, tile, problem.qkv, point * 3 + ROLE)
    return x * problem.scale if ROLE == QUERY else x


@triton.jit
def table_rows(problem: Problem, tile: Tile, query: tl.tensor, key: tl.tensor) -> tl.tuple:
    """The pairs' rows in the three axes' tables, laid end to end."""
    return (
        _table_row(problem, tile, query, key, 0),
        _table_row(problem, tile, query, key, 1),
        _table_row(problem, tile, query, key, 2),
    )


@triton.jit
def _table_row(
    problem: Problem, tile: Tile, query: tl.tensor, key: tl.tensor, AXIS: tl.constexpr
) -> tl.tensor:
    offset = tl.load(problem.positions + query * 3 + AXIS, tile.present, other=0.0)
    offset -= tl.load(problem.positions + key * 3 + AXIS, tile.present, other=0.0)
    row = tl.floor((offset - problem.slack) * problem.inverse_step) + problem.length // 2
    row = tl.where(row > 0, tl.minimum(row, problem.length - 1.0), 0.0)
    return row.to(tl.int32) + AXIS * problem.length


@triton.jit
def encoding(problem: Problem, tile: Tile, rows: tl.tuple, ROLE: tl.constexpr) -> tl.tensor:
    first = ROLE * 3 * problem.length
    summed = load_head(problem, tile, problem.tables, first + rows[0])
    summed += load_head(problem, tile, problem.tables, first + rows[1])
    return summed + load_head(problem, tile, problem.tables, first + rows[2])
