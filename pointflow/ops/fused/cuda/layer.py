"""BatchNorm, ReLU and a (G, C) weight, which three of the passes begin with."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointflow.ops.cuda.rows import cells, load_rows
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
from pointflow.ops.fused.cuda.maxima import Maxima, store_maxima
from pointflow.ops.fused.cuda.tiles import (
    EXTENT,
    Source,
    Tiling,
    activate,
    added,
    column_blocks,
    fetch,
    fetch_activated,
    floats,
    load_line,
    own_columns,
    own_share,
    select,
    store_line,
    store_pairs,
)
from pointflow.ops.fused.rows import Rows, RowsGradient, norm_gradient

# Terms in one step of a matrix product. Without tensor cores, more would spill registers.
DEPTH = tl.constexpr(16)


class Spread(NamedTuple):
    """Through its mean and covariance, x gets `count * (constant + (x - mean) @ slopes)`."""

    mean: Tensor
    constant: Tensor
    slopes: Tensor


class Layer:
    def __init__(self, rows: Rows, norm: Tensor, weight: Tensor) -> None:
        self.tiling, self.norm, self.weight = Tiling(rows), floats(norm), floats(weight)
        self.precision = "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "ieee"

    def written_out(self, dtype: torch.dtype, padding: float) -> Tensor:
        """The result as (M * k, G)."""
        result = self.tiling.blank(self.tiling.source.counts.numel(), len(self.weight), dtype=dtype)
        self._forward(result, padding, None)
        return result

    def maximise(self, maxima: Maxima) -> None:
        self._forward(None, 0.0, maxima)

    def scatter_matrix(self, mean: Tensor) -> Tensor:
        """(C, C): the covariance of what the weight multiplies, times the sum of the counts."""
        return self._products(len(mean), None, mean)

    def backward(
        self, above: Above, moving: bool, spread: Spread | None = None
    ) -> tuple[RowsGradient, Tensor, Tensor]:
        """The gradients of the rows, the norm and the weight."""
        tiling, width = self.tiling, self.tiling.source.width
        blocks, columns = column_blocks(width)
        sink, sums = new_sink(tiling, blocks, moving), tiling.blank(tiling.parts(blocks), 2, width)
        arguments = self.norm, self.weight, above, spread, sink, sums
        tiling.launch(_backward, blocks, *arguments, WIDTH=columns, PRECISION=self.precision)
        return (
            collected(tiling, sink),
            norm_gradient(self.norm, added(sums, 0)),
            self._products(above.width, above, None),
        )

    def _forward(self, result: Tensor | None, padding: float, maxima: Maxima | None) -> None:
        blocks, columns = column_blocks(len(self.weight))
        arguments = self.norm, self.weight.T.contiguous(), len(self.weight), result, padding, maxima
        self.tiling.launch(_forward, blocks, *arguments, WIDTH=columns, PRECISION=self.precision)

    def _products(self, outputs: int, above: Above | None, mean: Tensor | None) -> Tensor:
        tiling, width = self.tiling, self.tiling.source.width
        (down, lines), (across, columns) = column_blocks(outputs), column_blocks(width)
        sums = tiling.blank(tiling.parts(down * across), outputs, width)
        constants = {"LINES": lines, "WIDTH": columns, "PRECISION": self.precision}
        # With more than 16 sums to a thread, registers spill.
        constants["num_warps"] = max(4, lines * columns // (16 * 32))
        tiling.launch(_products, down * across, self.norm, above, mean, sums, outputs, **constants)
        return added(sums, 0)


@triton.jit(do_not_specialize=EXTENT)
def _forward(
    source: Source,
    tiles: tl.int64,
    groups: tl.int64,
    k: tl.int32,
    size: tl.int64,
    norm: tl.tensor,
    transposed_weight: tl.tensor,
    outputs: tl.tensor,
    result: tl.tensor,
    padding: tl.float32,
    maxima: Maxima,
    GROUPS: tl.constexpr,
    SLOTS: tl.constexpr,
    WIDTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    share, column = own_columns(outputs, WIDTH)
    for number in range(share.part, tiles, share.parts):
        tile = select(source, number, groups, k, size, GROUPS, SLOTS)
        y = tl.full((GROUPS * SLOTS, WIDTH), 0, tl.float32)
        for first in range(0, source.width, DEPTH):
            inner = first + tl.arange(0, DEPTH)
            weights = load_rows(transposed_weight, inner, inner < source.width, column, outputs)
            y = tl.dot(fetch_activated(source, norm, tile, inner), weights, y, PRECISION)
        if maxima is None:
            store_pairs(result, tile, column, outputs, tl.where(tile.real[:, None], y, padding))
        else:
            store_maxima(maxima, tile, column, outputs, y)


@triton.jit(do_not_specialize=EXTENT)
def _backward(
    source: Source,
    tiles: tl.int64,
    groups: tl.int64,
    k: tl.int32,
    size: tl.int64,
    norm: tl.tensor,
    weight: tl.tensor,
    above: Above,
    spread: Spread,
    sink: Sink,
    norm_sums: tl.tensor,
    GROUPS: tl.constexpr,
    SLOTS: tl.constexpr,
    WIDTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    width = source.width
    share, column = own_columns(width, WIDTH)
    basis_sums = new_basis_sums(column)
    plain, weighted = tl.full((WIDTH,), 0, tl.float32), tl.full((WIDTH,), 0, tl.float32)
    for number in range(share.part, tiles, share.parts):
        tile = select(source, number, groups, k, size, GROUPS, SLOTS)
        gradient = tl.full((GROUPS * SLOTS, WIDTH), 0, tl.float32)
        if spread is not None:
            for first in range(0, width, DEPTH):
                inner = first + tl.arange(0, DEPTH)
                steps = fetch_activated(source, norm, tile, inner)
                steps -= load_line(spread.mean, 0, inner, width)
                slopes = load_rows(spread.slopes, inner, inner < width, column, width)
                gradient = tl.dot(steps, slopes, gradient, PRECISION)
            gradient += load_line(spread.constant, 0, column, width)
            gradient *= tile.counts[:, None]
        for first in range(0, above.width, DEPTH):
            outer = first + tl.arange(0, DEPTH)
            weights = load_rows(weight, outer, outer < above.width, column, width)
            gradient = tl.dot(load_above(above, tile, outer), weights, gradient, PRECISION)

        x = fetch(source, tile, column)
        gradient = tl.where(activate(x, norm, tile, column, width) <= 0, 0.0, gradient)
        plain += tl.sum(gradient, 0)
        weighted += tl.sum(gradient * (x - load_line(norm, 0, column, width)), 0)
        gradient *= load_line(norm, 1, column, width)
        basis_sums = scatter(sink, basis_sums, source, share, tile, column, gradient)
    store_basis_sums(sink, basis_sums, source, share, column)
    store_line(norm_sums, share.part * 2, column, width, plain)
    store_line(norm_sums, share.part * 2 + 1, column, width, weighted)


@triton.jit(do_not_specialize=EXTENT)
def _products(
    source: Source,
    tiles: tl.int64,
    groups: tl.int64,
    k: tl.int32,
    size: tl.int64,
    norm: tl.tensor,
    above: Above,
    mean: tl.tensor,
    sums: tl.tensor,
    outputs: tl.tensor,
    GROUPS: tl.constexpr,
    SLOTS: tl.constexpr,
    LINES: tl.constexpr,
    WIDTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """Sums outer products with the activated rows: of `above`, or of themselves about `mean`."""
    width = source.width
    across = (width + WIDTH - 1) // WIDTH
    share = own_share((outputs + LINES - 1) // LINES * across)
    line = share.block // across * LINES + tl.arange(0, LINES)
    column = share.block % across * WIDTH + tl.arange(0, WIDTH)
    total = tl.full((LINES, WIDTH), 0, tl.float32)
    for number in range(share.part, tiles, share.parts):
        tile = select(source, number, groups, k, size, GROUPS, SLOTS)
        right = fetch_activated(source, norm, tile, column)
        if mean is None:
            left = load_above(above, tile, line)
        else:
            right -= load_line(mean, 0, column, width)
            left = fetch_activated(source, norm, tile, line) - load_line(mean, 0, line, width)
            left *= tile.counts[:, None]
        total = tl.dot(tl.trans(left), right, total, PRECISION)
    pointers, mask = cells(sums, share.part * outputs + line, line < outputs, column, width)
    tl.store(pointers, total, mask)
