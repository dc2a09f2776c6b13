"""Reads the gradient of a tile's results, and passes that of its rows on to their fields."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointflow.ops.cuda.rows import cells, load_rows, scatter_add
from pointflow.ops.fused.cuda.tiles import (
    Share,
    Source,
    Tile,
    Tiling,
    added,
    by_group,
    fetch,
    load_line,
    load_relative,
    store_chunks,
    store_pairs,
)
from pointflow.ops.fused.rows import RowsGradient


class Above(NamedTuple):
    """The terms that add up to the gradient of an (M * k, width) result."""

    width: int
    direct: Tensor | None = None  # (M * k, width)
    # Through its moments.
    result: Source | None = None
    pull: Tensor | None = None  # from `rows.pull_of_moments`
    # Through its maxima.
    prizes: Tensor | None = None  # (M, width)
    winners: Tensor | None = None  # (M, width)


class Sink(NamedTuple):
    """The gradients of a `Source`. That of its table is either `shared` or `pairs`."""

    shared: Tensor | None  # (N, C), which all programs add to
    pairs: Tensor | None  # (M * k, C)
    centres: Tensor | None  # (M, chunks, C)
    relative: Tensor | None  # (M, k, blocks, 3)
    basis: Tensor | None  # (parts, 3, C)


def new_sink(tiling: Tiling, blocks: int, moving: bool) -> Sink:
    source, groups, k = tiling.source, tiling.groups, tiling.k
    shared, pairs, moved = None, None, source.relative is not None
    if source.indices is None:
        pairs = torch.empty_like(source.table)
    elif torch.are_deterministic_algorithms_enabled():
        pairs = tiling.blank(groups * k, source.width)  # for `scatter_add` to sum in order
    else:
        shared = torch.zeros_like(source.table, dtype=torch.float32)
    return Sink(
        shared,
        pairs,
        None if source.centres is None else tiling.blank(groups, tiling.chunks, source.width),
        tiling.blank(groups, k, blocks, 3) if moved and moving else None,
        tiling.blank(tiling.parts(blocks), 3, source.width) if moved else None,
    )


def collected(tiling: Tiling, sink: Sink) -> RowsGradient:
    source, values = tiling.source, sink.shared if sink.pairs is None else sink.pairs
    assert values is not None
    if sink.pairs is not None and source.indices is not None:
        values = scatter_add(values, source.indices, len(source.table))
    return (
        values,
        None,
        None,
        None if sink.centres is None else added(sink.centres, 1),
        None if sink.relative is None else added(sink.relative, 2),
        None if sink.basis is None else added(sink.basis, 0),
    )


@triton.jit
def load_above(above: Above, tile: Tile, column: tl.tensor) -> tl.tensor:
    """Some columns of the gradient of a tile's results. It is zero at padding."""
    width = above.width
    gradient = tl.full((tile.pair.shape[0], column.shape[0]), 0, tl.float32)
    if above.direct is not None:
        gradient += load_rows(above.direct, tile.pair, tile.real, column, width).to(tl.float32)
    if above.pull is not None:
        step = fetch(above.result, tile, column) - load_line(above.pull, 2, column, width)
        pulled = step * load_line(above.pull, 1, column, width)
        gradient += (pulled + load_line(above.pull, 0, column, width)) * tile.counts[:, None]
    if above.prizes is not None:
        winners = load_rows(above.winners, tile.group, tile.real, column, width)
        prizes = load_rows(above.prizes, tile.group, tile.real, column, width)
        gradient += tl.where(winners == tile.slot[:, None], prizes, 0.0)
    return tl.where(tile.real[:, None], gradient, 0.0)


@triton.jit
def new_basis_sums(column: tl.tensor) -> tl.tensor:
    """A program's part of the basis's gradient. The fourth row makes it a power of two."""
    return tl.full((4, column.shape[0]), 0, tl.float32)


@triton.jit
def scatter(
    sink: Sink,
    basis_sums: tl.tensor,
    source: Source,
    share: Share,
    tile: Tile,
    column: tl.tensor,
    gradient: tl.tensor,
) -> tl.tensor:
    """The transpose of `fetch`, for a gradient that is zero at padding. Returns the new sums."""
    if sink.shared is not None:
        pointers, mask = cells(sink.shared, tile.row, tile.real, column, source.width)
        tl.atomic_add(pointers, gradient, mask, sem="relaxed")
    else:
        store_pairs(sink.pairs, tile, column, source.width, gradient)
    if sink.centres is not None:
        store_chunks(sink.centres, tile, column, source.width, -tl.sum(by_group(gradient, tile), 1))
    for axis in tl.static_range(3):
        if sink.basis is not None:
            term = tl.sum(gradient * load_relative(source, tile, axis), 0)
            basis_sums += tl.where(tl.arange(0, 4)[:, None] == axis, term[None, :], 0.0)
        if sink.relative is not None:
            along = tl.sum(gradient * load_line(source.basis, axis, column, source.width), 1)
            cell = (tile.pair * share.blocks + share.block) * 3 + axis
            tl.store(sink.relative + cell, along, tile.present)
    return basis_sums


@triton.jit
def store_basis_sums(
    sink: Sink, basis_sums: tl.tensor, source: Source, share: Share, column: tl.tensor
) -> None:
    if sink.basis is not None:
        axis = tl.arange(0, 4)
        pointers, mask = cells(sink.basis, share.part * 3 + axis, axis < 3, column, source.width)
        tl.store(pointers, basis_sums, mask)
