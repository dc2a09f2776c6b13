"""The forward kernel, with an online softmax, and the backward one, which needs no atomics."""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from pointflow.ops.cuda.rows import cells
from pointflow.ops.window_attention.cuda.pairs import (
    KEY,
    QUERY,
    SERVED,
    SPARSE,
    VALUE,
    Problem,
    Tile,
    encoding,
    load_head,
    load_part,
    next_partner,
    select,
    store_head,
    table_rows,
)


class Flow(NamedTuple):
    gradient: Tensor  # (N, heads, d)
    log_sums: Tensor  # (N, heads)
    means: Tensor  # (N, heads): the gradient's product with the result
    to_qkv: Tensor
    to_tables: Tensor  # (parts, like the tables)


@triton.jit(do_not_specialize=["count"])
def forward(
    problem: Problem,
    count: tl.int64,
    attended: tl.tensor,
    log_sums: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    number, head = tl.program_id(0) // problem.heads, tl.program_id(0) % problem.heads
    first = number.to(tl.int64) * HEIGHT
    tile = select(problem, problem.members, count, first, head, SPARSE, HEIGHT, WIDTH)
    q = load_part(problem, tile, tile.point, QUERY)
    top = tl.full((HEIGHT,), float("-inf"), tl.float32)
    denominator = tl.full((HEIGHT,), 0, tl.float32)
    sums = tl.full((HEIGHT, WIDTH), 0, tl.float32)
    for step in range(tl.max(tile.partners, 0)):
        key, real = next_partner(problem, tile, step)
        rows = table_rows(problem, tile, tile.point, key)
        k = load_part(problem, tile, key, KEY)
        terms = k * (q + encoding(problem, tile, rows, KEY))
        terms += q * encoding(problem, tile, rows, QUERY)
        logit = tl.where(real, tl.sum(terms, 1), float("-inf"))
        higher = tl.maximum(top, logit)
        fade, weight = tl.exp(top - higher), tl.exp(logit - higher)
        v = load_part(problem, tile, key, VALUE) + encoding(problem, tile, rows, VALUE)
        sums = sums * fade[:, None] + v * weight[:, None]
        top, denominator = higher, denominator * fade + weight
    store_head(problem, tile, attended, tile.point, sums / denominator[:, None])
    tl.store(log_sums + tile.point * problem.heads + head, top + tl.log(denominator), tile.present)


@triton.jit(do_not_specialize=["count", "parts"])
def backward(
    problem: Problem,
    flow: Flow,
    order: tl.tensor,
    count: tl.int64,
    parts: tl.int32,
    ROLE: tl.constexpr,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    BINS: tl.constexpr,
) -> None:
    """Takes the points as queries or as keys. A program has one head, and BINS rows of the tables.

    What a point's pairs add to a table is one vector, the point's own, times a number for each
    row. So the numbers are summed in bins, and a matrix product adds up the tile.
    """
    part, rest = tl.program_id(0) % parts, tl.program_id(0) // parts
    head, block = rest % problem.heads, rest // problem.heads
    bins = block * BINS + tl.arange(0, BINS)
    to_own_table = tl.full((BINS, WIDTH), 0, tl.float32)
    to_value_table = tl.full((BINS, WIDTH), 0, tl.float32)
    OTHER: tl.constexpr = SPARSE if ROLE == QUERY else SERVED
    for first in range(part.to(tl.int64) * HEIGHT, count, parts * HEIGHT):
        tile = select(problem, order, count, first, head, OTHER, HEIGHT, WIDTH)
        to_own, to_v, slopes, weights = _sum_pairs(problem, flow, tile, bins, ROLE)
        own = load_part(problem, tile, tile.point, ROLE)
        to_own_table = tl.dot(tl.trans(slopes), own, to_own_table, "ieee")
        if ROLE == QUERY:
            gradient = load_head(problem, tile, flow.gradient, tile.point)
            to_value_table = tl.dot(tl.trans(weights), gradient, to_value_table, "ieee")
            to_own *= problem.scale
        if block == 0:
            store_head(problem, tile, flow.to_qkv, tile.point * 3 + ROLE, to_own)
            if ROLE == KEY:
                store_head(problem, tile, flow.to_qkv, tile.point * 3 + VALUE, to_v)
    _store_table(problem, flow, part * 3 + ROLE, head, bins, to_own_table)
    if ROLE == QUERY:
        _store_table(problem, flow, part * 3 + VALUE, head, bins, to_value_table)


@triton.jit
def _sum_pairs(
    problem: Problem, flow: Flow, tile: Tile, bins: tl.tensor, ROLE: tl.constexpr
) -> tl.tuple:
    """Gradients of the points' own part and values; binned gradients of logits, binned weights."""
    to_own = tl.full((tile.point.shape[0], tile.channel.shape[0]), 0, tl.float32)
    slopes = tl.full((tile.point.shape[0], bins.shape[0]), 0, tl.float32)
    to_v, weights = to_own, slopes
    for step in range(tl.max(tile.partners, 0)):
        partner, real = next_partner(problem, tile, step)
        query = tile.point if ROLE == QUERY else partner
        key = partner if ROLE == QUERY else tile.point
        rows = table_rows(problem, tile, query, key)
        q, k = load_part(problem, tile, query, QUERY), load_part(problem, tile, key, KEY)
        for_q, for_k = encoding(problem, tile, rows, QUERY), encoding(problem, tile, rows, KEY)
        v = load_part(problem, tile, key, VALUE) + encoding(problem, tile, rows, VALUE)
        gradient, line = load_head(problem, tile, flow.gradient, query), query * problem.heads
        log_sum = tl.load(flow.log_sums + line + tile.head, tile.present, other=0.0)
        mean = tl.load(flow.means + line + tile.head, tile.present, other=0.0)
        weight = tl.where(real, tl.exp(tl.sum(k * (q + for_k) + q * for_q, 1) - log_sum), 0.0)
        slope = (weight * (tl.sum(gradient * v, 1) - mean))[:, None]
        hit = (rows[0][:, None] == bins) | (rows[1][:, None] == bins) | (rows[2][:, None] == bins)
        slopes += tl.where(hit, slope, 0.0)
        if ROLE == QUERY:
            to_own += slope * (k + for_q)
            weights += tl.where(hit, weight[:, None], 0.0)
        else:
            to_own += slope * (q + for_k)
            to_v += weight[:, None] * gradient
    return to_own, to_v, slopes, weights


@triton.jit
def _store_table(
    problem: Problem, flow: Flow, table: tl.tensor, head: tl.tensor, bins: tl.tensor, x: tl.tensor
) -> None:
    line = (table.to(tl.int64) * 3 * problem.length + bins) * problem.heads + head
    present, channel = bins < 3 * problem.length, tl.arange(0, x.shape[1])
    pointers, mask = cells(flow.to_tables, line, present, channel, problem.head_size)
    tl.store(pointers, x, mask)
