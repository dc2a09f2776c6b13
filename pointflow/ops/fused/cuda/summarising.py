"""The moments of rows, and their maxima."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointflow.ops.fused.cuda.gradients import (
    Above,
    Sink,
    collected,
    load_above,
    new_basis_sums,
    new_sink,
    scatter,
    store_basis_sums,
)
from pointflow.ops.fused.cuda.maxima import Maxima, merged_maxima, new_maxima, store_maxima
from pointflow.ops.fused.cuda.tiles import (
    EXTENT,
    Source,
    Tiling,
    activate,
    column_blocks,
    fetch,
    floats,
    own_columns,
    select,
    store_line,
)
from pointflow.ops.fused.rows import Rows, RowsGradient, merged_moments, pull_of_moments


def summarise(rows: Rows, pooled: bool) -> list[Tensor]:
    tiling, width = Tiling(rows), rows.values.shape[1]
    if not pooled:
        return [measure(tiling), tiling.blank(0, width), tiling.blank(0, width, dtype=torch.int32)]
    maxima = new_maxima(tiling, width)
    return [measure(tiling, maxima=maxima), *merged_maxima(maxima)]


def summarise_backward(
    rows: Rows, pooled: bool, outputs: list[Tensor], gradients: list[Tensor], moving: bool
) -> tuple[RowsGradient, None]:
    tiling, pull = Tiling(rows), pull_of_moments(outputs[0], gradients[0], rows.counts)
    above = Above(tiling.source.width, result=tiling.source, pull=pull)
    if pooled:
        above = above._replace(prizes=floats(gradients[1]), winners=outputs[2].contiguous())
    blocks, columns = column_blocks(above.width)
    sink = new_sink(tiling, blocks, moving)
    tiling.launch(_backward, blocks, above, sink, WIDTH=columns)
    return collected(tiling, sink), None


def measure(tiling: Tiling, norm: Tensor | None = None, maxima: Maxima | None = None) -> Tensor:
    """The rows' moments, after BatchNorm and ReLU if there is a `norm`. Fills any `maxima`."""
    blocks, columns = column_blocks(tiling.source.width)
    moments = tiling.blank(tiling.parts(blocks), 3, tiling.source.width)
    tiling.launch(_forward, blocks, norm, moments, maxima, WIDTH=columns)
    return merged_moments(moments)


@triton.jit(do_not_specialize=EXTENT)
def _forward(
    source: Source,
    tiles: tl.int64,
    groups: tl.int64,
    k: tl.int32,
    size: tl.int64,
    norm: tl.tensor,
    moments: tl.tensor,
    maxima: Maxima,
    GROUPS: tl.constexpr,
    SLOTS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Welford's method at each place in the tile, so that threads meet only at the end."""
    share, column = own_columns(source.width, WIDTH)
    counts = tl.full((GROUPS * SLOTS, 1), 0, tl.float32)
    means = tl.full((GROUPS * SLOTS, WIDTH), 0, tl.float32)
    deviations = tl.full((GROUPS * SLOTS, WIDTH), 0, tl.float32)
    for number in range(share.part, tiles, share.parts):
        tile = select(source, number, groups, k, size, GROUPS, SLOTS)
        x = fetch(source, tile, column)
        if norm is not None:
            x = activate(x, norm, tile, column, source.width)
        if maxima is not None:
            store_maxima(maxima, tile, column, source.width, x)
        more, step = tile.counts[:, None], x - means
        moved = step * tl.where(more > 0, more / (counts + more), 0.0)
        means += moved
        deviations += moved * counts * step
        counts += more

    count = tl.sum(counts, 0)
    mean = tl.sum(means * tl.where(counts > 0, counts / count[None, :], 0.0), 0)
    steps = means - mean[None, :]
    deviation = tl.sum(deviations + counts * steps * steps, 0)
    store_line(moments, share.part * 3, column, source.width, tl.broadcast_to(count, WIDTH))
    store_line(moments, share.part * 3 + 1, column, source.width, mean)
    store_line(moments, share.part * 3 + 2, column, source.width, deviation)


@triton.jit(do_not_specialize=EXTENT)
def _backward(
    source: Source,
    tiles: tl.int64,
    groups: tl.int64,
    k: tl.int32,
    size: tl.int64,
    above: Above,
    sink: Sink,
    GROUPS: tl.constexpr,
    SLOTS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    share, column = own_columns(source.width, WIDTH)
    basis_sums = new_basis_sums(column)
    for number in range(share.part, tiles, share.parts):
        tile = select(source, number, groups, k, size, GROUPS, SLOTS)
        gradient = load_above(above, tile, column)
        basis_sums = scatter(sink, basis_sums, source, share, tile, column, gradient)
    store_basis_sums(sink, basis_sums, source, share, column)
