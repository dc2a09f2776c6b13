"""Kernels that move rows of features by index. An index out of range counts as padding."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointflow.ops.cuda.host import launch

# Values that a program holds at once, and the most of them that come from one row.
BLOCK = 1024
WIDEST = 128


def block_shape(channels: int) -> tuple[int, int]:
    """(rows, channels) that a program moves in one step."""
    width = min(triton.next_power_of_2(max(channels, 4)), WIDEST)
    return BLOCK // width, width


@triton.jit
def block(SIZE: tl.constexpr) -> tl.tensor:
    """This program's items. They are 64-bit, and so is every address made from them."""
    return tl.program_id(0).to(tl.int64) * SIZE + tl.arange(0, SIZE)


@triton.jit
def load_indices(places: tl.tensor, present: tl.tensor, rows: tl.tensor) -> tl.tuple:
    """Indices, and which of them name one of the `rows`."""
    index = tl.load(places, present, other=-1)
    return index, (index >= 0) & (index < rows)


@triton.jit
def cells(
    table: tl.tensor, row: tl.tensor, present: tl.tensor, column: tl.tensor, channels: tl.tensor
) -> tl.tuple:
    """Pointers to some columns of some rows of a table, and their mask."""
    pointers = table + row[:, None] * channels + column[None, :]
    return pointers, present[:, None] & (column < channels)[None, :]


@triton.jit
def load_rows(
    table: tl.tensor, row: tl.tensor, present: tl.tensor, column: tl.tensor, channels: tl.tensor
) -> tl.tensor:
    """Some columns of some rows of a table, with zeros where there are none."""
    pointers, mask = cells(table, row, present, column, channels)
    return tl.load(pointers, mask, other=0.0)


def scatter_add(terms: Tensor, indices: Tensor, rows: int, weights: Tensor | None = None) -> Tensor:
    """Sums terms into the rows that (M, k) `indices` name, in float32 or wider, as (rows, C).

    The terms are (M * k, C). Given (M, k) `weights`, they are (M, C), and are weighted k ways.
    """
    terms, flat, channels = terms.contiguous(), indices.contiguous().flatten(), terms.shape[1]
    sums = terms.new_zeros((rows, channels), dtype=torch.promote_types(terms.dtype, torch.float32))
    if sums.numel() == 0 or flat.numel() == 0:
        return sums.to(terms.dtype)
    source = (terms, None if weights is None else weights.contiguous(), indices.shape[1], channels)
    height, width = block_shape(channels)
    if torch.are_deterministic_algorithms_enabled():
        targets, entries = flat.sort(stable=True)
        bounds = torch.searchsorted(targets, torch.arange(rows + 1, device=flat.device))
        programs = triton.cdiv(rows, height)
        launch(_add_in_order, programs, sums, entries, bounds, rows, *source, height, width)
    else:
        programs = triton.cdiv(len(flat), height)
        launch(_add_atomically, programs, sums, flat, len(flat), rows, *source, height, width)
    return sums.to(terms.dtype)


@triton.jit
def _load_terms(
    terms: tl.tensor,
    weights: tl.tensor,
    k: tl.tensor,
    entry: tl.tensor,
    present: tl.tensor,
    column: tl.tensor,
    channels: tl.tensor,
) -> tl.tensor:
    if weights is None:
        values = load_rows(terms, entry, present, column, channels)
    else:
        weight = tl.load(weights + entry, present, other=0.0)[:, None]
        values = weight * load_rows(terms, entry // k, present, column, channels).to(weight.dtype)
    return values


@triton.jit(do_not_specialize=["count", "rows", "k"])
def _add_atomically(
    sums: tl.tensor,
    indices: tl.tensor,
    count: tl.int64,
    rows: tl.int64,
    terms: tl.tensor,
    weights: tl.tensor,
    k: tl.int32,
    channels: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    entry = block(HEIGHT)
    row, valid = load_indices(indices + entry, entry < count, rows)
    for first in range(0, channels, WIDTH):
        column = first + tl.arange(0, WIDTH)
        values = _load_terms(terms, weights, k, entry, valid, column, channels)
        pointers, mask = cells(sums, row, valid, column, channels)
        tl.atomic_add(pointers, values.to(sums.dtype.element_ty), mask, sem="relaxed")


@triton.jit(do_not_specialize=["rows", "k"])
def _add_in_order(
    sums: tl.tensor,
    entries: tl.tensor,
    bounds: tl.tensor,
    rows: tl.int64,
    terms: tl.tensor,
    weights: tl.tensor,
    k: tl.int32,
    channels: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Row r is the sum of `entries[bounds[r]:bounds[r + 1]]`, taken one after another."""
    row = block(HEIGHT)
    start = tl.load(bounds + row, row < rows, other=0)
    length = tl.load(bounds + row + 1, row < rows, other=0) - start
    for first in range(0, channels, WIDTH):
        column = first + tl.arange(0, WIDTH)
        total = tl.full((HEIGHT, WIDTH), 0, sums.dtype.element_ty)
        for step in range(tl.max(length, 0)):
            present = step < length
            entry = tl.load(entries + start + step, present, other=0)
            values = _load_terms(terms, weights, k, entry, present, column, channels)
            total += values.to(total.dtype)
        pointers, mask = cells(sums, row, row < rows, column, channels)
        tl.store(pointers, total, mask)
