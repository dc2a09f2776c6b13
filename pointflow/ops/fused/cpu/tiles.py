"""Moves a tile of rows into the cache, and their gradients back out."""

from typing import NamedTuple

import numpy as np

from pointflow.ops.cpu.compiler import inline, kernel, routine
from pointflow.ops.cpu.lanes import WIDTH, aligned, fma, load, read, spread, store, summed, write
from pointflow.ops.cpu.matmul import BLOCK_ROWS
from pointflow.ops.fused.cpu.arrays import Sink, Source

# A tile is as many whole groups as fit in this many rows, and one at least.
TILE_ROWS = 64
ZERO = np.float32(0)


class Tile(NamedTuple):
    """The rows of some groups that are not padding, each at a `place`."""

    starts: np.ndarray  # (groups + 1,) each group's first place
    pairs: np.ndarray  # i * k + j
    rows: np.ndarray  # of the values
    counts: np.ndarray


@kernel
def new_tile(source: Source) -> Tile:
    k = source.counts.shape[1]
    groups = max(1, TILE_ROWS // k)
    places = groups * k + BLOCK_ROWS
    return Tile(
        np.empty(groups + 1, np.int64),
        np.empty(places, np.int64),
        np.empty(places, np.int64),
        np.empty(places, np.float32),
    )


@kernel
def new_sheet(tile: Tile, width: int) -> np.ndarray:
    """A row for each place, padded as `arrays.sums` pads."""
    vectors = (width + WIDTH - 1) // WIDTH + 1
    sheet = aligned(len(tile.pairs) * vectors, np.float32)
    sheet.fill(0)
    return sheet.reshape(len(tile.pairs), vectors * WIDTH)


@inline
def firsts(tile: Tile, bounds: np.ndarray, part: int) -> range:
    """The first group of each of a part's tiles."""
    return range(bounds[part], bounds[part + 1], len(tile.starts) - 1)


@inline
def columns(sheet: np.ndarray) -> range:
    """Where each vector of a padded row starts."""
    return range(0, sheet.shape[1] - WIDTH, WIDTH)


@routine
def select(tile: Tile, source: Source, first: int, stop: int) -> tuple[range, int]:
    """Lists the tile that starts at the group `first`. Returns its groups, and its size."""
    groups = range(first, min(first + len(tile.starts) - 1, stop))
    k, size = source.counts.shape[1], 0
    for group in groups:
        tile.starts[group - first] = size
        for slot in range(k):
            row = source.indices[group, slot] if len(source.indices) else group * k + slot
            count = source.counts[group, slot]
            tile.pairs[size], tile.rows[size], tile.counts[size] = group * k + slot, row, count
            size += (count > 0) & (row >= 0)
    tile.starts[len(groups)] = size
    return groups, size


@inline
def places(tile: Tile, groups: range, group: int) -> range:
    return range(tile.starts[group - groups.start], tile.starts[group - groups.start + 1])


@routine
def fetch(x: np.ndarray, tile: Tile, groups: range, source: Source) -> None:
    """Computes the tile's rows."""
    rows = tile.rows if len(source.indices) else tile.pairs
    for column in columns(x):
        along_x = along_y = along_z = centre = spread(ZERO)
        if len(source.relative):
            along_x = load(source.basis, (0, column))
            along_y = load(source.basis, (1, column))
            along_z = load(source.basis, (2, column))
        for group in groups:
            if len(source.centres):
                centre = read(source.centres, group, column)
            for place in places(tile, groups, group):
                value = read(source.values, rows[np.uint64(place)], column) - centre
                if len(source.relative):
                    pair = np.uint64(tile.pairs[np.uint64(place)])
                    value = fma(along_x, source.relative[pair, 0], value)
                    value = fma(along_y, source.relative[pair, 1], value)
                    value = fma(along_z, source.relative[pair, 2], value)
                store(x, (place, column), value)


@routine
def put(dense: np.ndarray, x: np.ndarray, tile: Tile, groups: range, k: int) -> None:
    """Writes the tile's rows to an (M * k, C) array, and zeros for its padding."""
    place, size = 0, tile.starts[len(groups)]
    for pair in range(groups.start * k, groups.stop * k):
        listed = place < size and tile.pairs[place] == pair
        for column in columns(x):
            write(dense, pair, column, load(x, (place, column)) if listed else spread(ZERO))
        place += listed


@routine
def scatter(
    sink: Sink, part: int, gradient: np.ndarray, tile: Tile, groups: range, source: Source
) -> None:
    """The transpose of `fetch`."""
    size = tile.starts[len(groups)]
    if len(source.indices):
        for place in range(size):
            row = tile.rows[place] + sink.shifts[part]
            for column in columns(gradient):
                added = read(sink.values, row, column) + load(gradient, (place, column))
                write(sink.values, row, column, added)
    else:
        put(sink.values, gradient, tile, groups, source.counts.shape[1])
    if len(source.centres):
        for group in groups:
            for column in columns(gradient):
                total = spread(ZERO)
                for place in places(tile, groups, group):
                    total = total - load(gradient, (place, column))
                write(sink.centres, group, column, total)
    if len(source.relative):
        _to_basis(sink.basis, part, gradient, tile, size, source.relative)
    if len(sink.relative):
        _to_relative(sink.relative, gradient, tile, size, source.basis)


@inline
def add(sums: np.ndarray, index: tuple[int, ...], vector: np.ndarray) -> None:
    store(sums, index, load(sums, index) + vector)


@inline
def _to_basis(
    basis: np.ndarray, part: int, gradient: np.ndarray, tile: Tile, size: int, relative: np.ndarray
) -> None:
    for column in columns(gradient):
        x = y = z = spread(ZERO)
        for place in range(size):
            pair, each = np.uint64(tile.pairs[place]), load(gradient, (place, column))
            x = fma(each, relative[pair, 0], x)
            y = fma(each, relative[pair, 1], y)
            z = fma(each, relative[pair, 2], z)
        add(basis, (part, 0, column), x)
        add(basis, (part, 1, column), y)
        add(basis, (part, 2, column), z)


@inline
def _to_relative(
    relative: np.ndarray, gradient: np.ndarray, tile: Tile, size: int, basis: np.ndarray
) -> None:
    for place in range(size):
        x = y = z = spread(ZERO)
        for column in columns(gradient):
            each = load(gradient, (place, column))
            x = fma(each, load(basis, (0, column)), x)
            y = fma(each, load(basis, (1, column)), y)
            z = fma(each, load(basis, (2, column)), z)
        pair = np.uint64(tile.pairs[place])
        relative[pair, 0], relative[pair, 1], relative[pair, 2] = summed(x), summed(y), summed(z)
