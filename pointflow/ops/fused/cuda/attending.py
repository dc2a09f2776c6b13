"""Scores to softmax weights, and the weighted sum of each group's values.

The weights are written out, since there are only as many as there are scores.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointflow.ops.cuda.rows import load_rows
from pointflow.ops.fused.cuda.gradients import (
    Above,
    Sink,
    collected,
    new_basis_sums,
    new_sink,
    scatter,
    store_basis_sums,
)
from pointflow.ops.fused.cuda.layer import Layer
from pointflow.ops.fused.cuda.tiles import (
    EXTENT,
    WIDEST,
    Source,
    Tiling,
    added,
    by_group,
    column_blocks,
    fetch,
    own_columns,
    own_share,
    select,
    store_chunks,
    store_pairs,
)
from pointflow.ops.fused.rows import Rows, RowsGradient


def attend(scores: Rows, values: Rows, norm: Tensor, weight: Tensor) -> list[Tensor]:
    weights, tiling = _softmax(Layer(scores, norm, weight)), Tiling(values)
    blocks, columns = column_blocks(tiling.source.width)
    sums = tiling.blank(tiling.groups, tiling.chunks, tiling.source.width)
    tiling.launch(_forward, blocks, weights, len(weight), sums, WIDTH=columns)
    return [added(sums, 1).to(values.values.dtype)]


def attend_backward(
    scores: Rows,
    values: Rows,
    norm: Tensor,
    weight: Tensor,
    outputs: list[Tensor],
    gradients: list[Tensor],
    moving: bool,
) -> tuple[RowsGradient, RowsGradient, Tensor, Tensor]:
    layer, tiling, period = Layer(scores, norm, weight), Tiling(values), len(weight)
    # Seen as (C / G, G), the columns are cut into blocks that are as tall as they can be. Then
    # those that share a weight meet in one program.
    height = triton.cdiv(tiling.source.width, period)
    repeats = min(triton.next_power_of_2(height), WIDEST)
    lanes = min(triton.next_power_of_2(period), WIDEST // repeats)
    down, across = triton.cdiv(height, repeats), triton.cdiv(period, lanes)
    weights, sink = _softmax(layer), new_sink(tiling, down * across, moving)
    sums = tiling.blank(down, *weights.shape)
    arguments = weights, period, gradients[0].contiguous(), sink, sums, down
    tiling.launch(_backward, down * across, *arguments, REPEATS=repeats, LANES=lanes)

    to_logits = added(sums, 0).mul_(weights)
    to_logits.addcmul_(weights, to_logits.sum(dim=1, keepdim=True), value=-1)
    to_scores, to_norm, to_weight = layer.backward(Above(period, to_logits), moving)
    return to_scores, collected(tiling, sink), to_norm, to_weight


def _softmax(layer: Layer) -> Tensor:
    """(M, k, G). A group that is all padding gets equal weights, which nothing reads."""
    logits = layer.written_out(torch.float32, padding=torch.finfo(torch.float32).min)
    return logits.unflatten(0, layer.tiling.source.counts.shape).softmax(dim=1)


@triton.jit(do_not_specialize=EXTENT)
def _forward(
    source: Source,
    tiles: tl.int64,
    groups: tl.int64,
    k: tl.int32,
    size: tl.int64,
    weights: tl.tensor,
    period: tl.tensor,
    sums: tl.tensor,
    GROUPS: tl.constexpr,
    SLOTS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    share, column = own_columns(source.width, WIDTH)
    for number in range(share.part, tiles, share.parts):
        tile = select(source, number, groups, k, size, GROUPS, SLOTS)
        x = fetch(source, tile, column)
        x *= load_rows(weights, tile.pair, tile.real, column % period, period)
        store_chunks(sums, tile, column, source.width, tl.sum(by_group(x, tile), 1))


@triton.jit(do_not_specialize=EXTENT)
def _backward(
    source: Source,
    tiles: tl.int64,
    groups: tl.int64,
    k: tl.int32,
    size: tl.int64,
    weights: tl.tensor,
    period: tl.tensor,
    gradient: tl.tensor,
    sink: Sink,
    weight_sums: tl.tensor,
    down: tl.tensor,
    GROUPS: tl.constexpr,
    SLOTS: tl.constexpr,
    REPEATS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """Passes on the values' gradient, and writes that of the weights as (down, M * k, G)."""
    share = own_share((period + LANES - 1) // LANES * down)
    level, first = share.block % down, share.block // down * LANES
    place = tl.arange(0, REPEATS * LANES)
    repeat, lane = level * REPEATS + place // LANES, first + place % LANES
    column = tl.where(lane < period, repeat * period + lane, source.width)
    own_sums = weight_sums + level.to(tl.int64) * groups * k * period
    basis_sums = new_basis_sums(column)
    for number in range(share.part, tiles, share.parts):
        tile = select(source, number, groups, k, size, GROUPS, SLOTS)
        above = load_rows(gradient, tile.group, tile.real, column, source.width).to(tl.float32)
        terms = tl.reshape(above * fetch(source, tile, column), (GROUPS * SLOTS, REPEATS, LANES))
        store_pairs(own_sums, tile, first + tl.arange(0, LANES), period, tl.sum(terms, 1))
        above *= load_rows(weights, tile.pair, tile.real, lane, period)
        basis_sums = scatter(sink, basis_sums, source, share, tile, column, above)
    store_basis_sums(sink, basis_sums, source, share, column)
