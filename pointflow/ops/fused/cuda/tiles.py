"""Cuts `Rows` into tiles, shares those out among programs, and computes a tile's rows.

A tile is SLOTS rows from each of GROUPS groups. A longer group is cut into chunks, each in a tile
of its own. A program takes one block of columns in one part of the tiles. What spans chunks, parts
or blocks is written once for each, and torch combines those. Only the gradient of gathered values
takes atomics.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointflow.ops.cuda.host import launch
from pointflow.ops.cuda.rows import cells, load_indices, load_rows
from pointflow.ops.fused.rows import Rows

# Rows in a tile, and the most columns in a block.
HEIGHT = 32
WIDEST = 64
# Enough to fill a GPU. More would only leave more partial sums to add up.
PROGRAMS = 1024
# These follow every kernel's `Source`. Within a tuple, Triton would specialise on their values.
EXTENT = ["tiles", "groups", "k", "size"]


class Source(NamedTuple):
    """`Rows`, contiguous. Triton's tuples keep the name `values` for themselves."""

    table: Tensor
    counts: Tensor
    indices: Tensor | None
    centres: Tensor | None
    relative: Tensor | None
    basis: Tensor | None
    width: int


class Share(NamedTuple):
    """A program takes every `parts`-th tile from `part` on, and one of the `blocks`."""

    part: tl.tensor
    parts: tl.tensor
    block: tl.tensor
    blocks: tl.tensor


class Tile(NamedTuple):
    # One for each row (i, j).
    group: tl.tensor  # i
    slot: tl.tensor  # j
    pair: tl.tensor  # i * k + j
    row: tl.tensor  # of the values
    counts: tl.tensor
    present: tl.tensor  # within (M, k)
    real: tl.tensor  # and not padding
    # One for each group.
    chunk: tl.tensor  # its row in an (M, chunks, C) result
    chunk_present: tl.tensor


class Tiling:
    """The host's side of the tiles of some rows."""

    def __init__(self, rows: Rows) -> None:
        self.source = as_source(rows)
        self.groups, self.k = rows.counts.shape
        self.slots = min(triton.next_power_of_2(self.k), HEIGHT)
        self.chunks = triton.cdiv(self.k, self.slots)
        self.tiles = triton.cdiv(self.groups, HEIGHT // self.slots) * self.chunks

    def parts(self, blocks: int) -> int:
        return min(self.tiles, triton.cdiv(PROGRAMS, blocks))

    def blank(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return self.source.counts.new_empty(shape, dtype=dtype)

    def launch(self, kernel: Any, blocks: int, *arguments: Any, **constants: Any) -> None:
        extent = self.tiles, self.groups, self.k, len(self.source.table)
        constants |= {"GROUPS": HEIGHT // self.slots, "SLOTS": self.slots}
        launch(kernel, self.parts(blocks) * blocks, self.source, *extent, *arguments, **constants)


def as_source(rows: Rows) -> Source:
    return Source(
        rows.values.contiguous(),
        floats(rows.counts),
        None if rows.indices is None else rows.indices.contiguous(),
        None if rows.centres is None else rows.centres.contiguous(),
        None if rows.relative is None or rows.basis is None else floats(rows.relative),
        None if rows.basis is None else floats(rows.basis),
        rows.values.shape[1],
    )


def floats(tensor: Tensor) -> Tensor:
    return tensor.float().contiguous()


def column_blocks(width: int) -> tuple[int, int]:
    """How many blocks, and how wide each is. `tl.dot` takes no fewer than 16 columns."""
    columns = min(triton.next_power_of_2(max(width, 16)), WIDEST)
    return triton.cdiv(width, columns), columns


def added(partial: Tensor, dim: int) -> Tensor:
    """A sum that copies nothing if it has one term."""
    return partial.squeeze(dim) if partial.shape[dim] == 1 else partial.sum(dim)


@triton.jit
def own_share(blocks: tl.tensor) -> Share:
    program, programs = tl.program_id(0), tl.num_programs(0)
    parts = programs // blocks
    return Share((program // blocks).to(tl.int64), parts, program % blocks, programs // parts)


@triton.jit
def own_columns(width: tl.tensor, WIDTH: tl.constexpr) -> tl.tuple:
    """This program's share and columns, if the blocks are runs of WIDTH."""
    share = own_share((width + WIDTH - 1) // WIDTH)
    return share, share.block * WIDTH + tl.arange(0, WIDTH)


@triton.jit
def select(
    source: Source,
    number: tl.tensor,
    groups: tl.tensor,
    k: tl.tensor,
    size: tl.tensor,
    GROUPS: tl.constexpr,
    SLOTS: tl.constexpr,
) -> Tile:
    """A tile by its number. An index that is not below `size` counts as padding."""
    chunks = (k + SLOTS - 1) // SLOTS
    first, chunk = (number // chunks).to(tl.int64) * GROUPS, (number % chunks).to(tl.int32)
    place = tl.arange(0, GROUPS * SLOTS)
    group, slot = first + place // SLOTS, chunk * SLOTS + place % SLOTS
    pair, present = group * k + slot, (group < groups) & (slot < k)
    counts = tl.load(source.counts + pair, present, other=0.0)
    row, real = pair, counts > 0
    if source.indices is not None:
        row, valid = load_indices(source.indices + pair, present, size)
        real = real & valid
    each = first + tl.arange(0, GROUPS)
    counts = tl.where(real, counts, 0.0)
    return Tile(group, slot, pair, row, counts, present, real, each * chunks + chunk, each < groups)


@triton.jit
def load_line(table: tl.tensor, line: tl.tensor, column: tl.tensor, width: tl.tensor) -> tl.tensor:
    """Some columns of one row of a table, as (1, columns)."""
    return tl.load(table + line * width + column, column < width, other=0.0)[None, :]


@triton.jit
def store_line(
    table: tl.tensor, line: tl.tensor, column: tl.tensor, width: tl.tensor, x: tl.tensor
) -> None:
    tl.store(table + line * width + column, x, column < width)


@triton.jit
def store_pairs(
    table: tl.tensor, tile: Tile, column: tl.tensor, width: tl.tensor, x: tl.tensor
) -> None:
    """Writes a tile's rows, padding included, to an (M * k, width) table."""
    pointers, mask = cells(table, tile.pair, tile.present, column, width)
    tl.store(pointers, x.to(table.dtype.element_ty), mask)


@triton.jit
def store_chunks(
    table: tl.tensor, tile: Tile, column: tl.tensor, width: tl.tensor, x: tl.tensor
) -> None:
    """Writes a row for each of a tile's groups to an (M, chunks, width) table."""
    pointers, mask = cells(table, tile.chunk, tile.chunk_present, column, width)
    tl.store(pointers, x, mask)


@triton.jit
def by_group(x: tl.tensor, tile: Tile) -> tl.tensor:
    """(rows, columns) -> (groups, slots, columns)."""
    return tl.reshape(x, (tile.chunk.shape[0], x.shape[0] // tile.chunk.shape[0], x.shape[1]))


@triton.jit
def load_relative(source: Source, tile: Tile, axis: tl.tensor) -> tl.tensor:
    return tl.load(source.relative + tile.pair * 3 + axis, tile.real, other=0.0)[:, None]


@triton.jit
def fetch(source: Source, tile: Tile, column: tl.tensor) -> tl.tensor:
    """Some columns of a tile's rows, in float32. Padding is not read, and gives zeros."""
    row = tile.pair if source.indices is None else tile.row
    x = load_rows(source.table, row, tile.real, column, source.width).to(tl.float32)
    if source.centres is not None:
        x -= load_rows(source.centres, tile.group, tile.real, column, source.width).to(tl.float32)
    if source.relative is not None:
        for axis in tl.static_range(3):
            along = load_line(source.basis, axis, column, source.width)
            x += load_relative(source, tile, axis) * along
    return x


@triton.jit
def activate(
    x: tl.tensor, norm: tl.tensor, tile: Tile, column: tl.tensor, width: tl.tensor
) -> tl.tensor:
    """BatchNorm and ReLU. A NaN stays one, and padding stays zero."""
    x = (x - load_line(norm, 0, column, width)) * load_line(norm, 1, column, width)
    x += load_line(norm, 2, column, width)
    return tl.where((x < 0) | ~tile.real[:, None], 0.0, x)


@triton.jit
def fetch_activated(source: Source, norm: tl.tensor, tile: Tile, column: tl.tensor) -> tl.tensor:
    return activate(fetch(source, tile, column), norm, tile, column, source.width)
