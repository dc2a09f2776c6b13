"""Moves a tile of rows into the cache, and their gradients back out."""

from typing import NamedTuple

import numpy as np

from pointflow.ops.cpu.compiler import inline, kernel, routine
from pointflow.ops.cpu.lanes import (
    WIDTH,
    aligned,
    element,
    fma,
    load,
    spread,
    store,
    three_sums,
    write,
)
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
    k, size = source.counts.shape[1], np.uint64(0)
    for group in groups:
        tile.starts[group - first] = size
        for pair in range(group * k, (group + 1) * k):
            row = element(source.indices, pair) if len(source.indices) else pair
            count = element(source.counts, pair)
            tile.pairs[size], tile.rows[size], tile.counts[size] = pair, row, count
            size += np.uint64((count > 0) & (row >= 0))
    tile.starts[len(groups)] = size
    return groups, tile.starts[len(groups)]


@inline
def places(tile: Tile, groups: range, group: int) -> range:
    at = group - groups.start
    return range(element(tile.starts, at), element(tile.starts, at + 1))


@routine
def fetch(x: np.ndarray, tile: Tile, groups: range, source: Source) -> None:
    """Computes the tile's rows."""
    rows = tile.rows if len(source.indices) else tile.pairs
    size, width = tile.starts[len(groups)], source.values.shape[1]
    if len(source.relative) or len(source.centres):
        _fetch_moved(x, rows, tile, groups, source)
    else:
        for column in columns(x):
            for place in range(size):
                store(x, (place, column), load(source.values, (element(rows, place), column)))
    for place in range(size if width % WIDTH else 0):
        store(x, (place, width), spread(ZERO))  # whole vectors reached into the next row


@inline
def _fetch_moved(
    x: np.ndarray, rows: np.ndarray, tile: Tile, groups: range, source: Source
) -> None:
    for column in columns(x):
        along_x, along_y = load(source.basis, (0, column)), load(source.basis, (1, column))
        along_z = load(source.basis, (2, column))
        for group in groups:
            centre = load(source.centres, (group, column)) if len(source.centres) else spread(ZERO)
            for place in places(tile, groups, group):
                value = load(source.values, (element(rows, place), column)) - centre
                if len(source.relative):
                    at = 3 * element(tile.pairs, place)
                    value = fma(along_x, element(source.relative, at), value)
                    value = fma(along_y, element(source.relative, at + 1), value)
                    value = fma(along_z, element(source.relative, at + 2), value)
                store(x, (place, column), value)


@routine
def put(dense: np.ndarray, x: np.ndarray, tile: Tile, groups: range, k: int) -> None:
    """Writes the tile's rows to an (M * k, C) array, and zeros for its padding."""
    place, size, stop = 0, tile.starts[len(groups)], groups.stop * k
    # A masked store is slow. So a row spills into the next, unless that may be another thread's.
    unsafe = stop - (WIDTH + dense.shape[1] - 1) // dense.shape[1]
    for pair in range(groups.start * k, stop):
        listed = place < size and element(tile.pairs, place) == pair
        for column in columns(x):
            row = load(x, (place, column)) if listed else spread(ZERO)
            if pair < unsafe:
                store(dense, (pair, column), row)
            else:
                write(dense, pair, column, row)
        place += listed


@routine
def scatter(
    sink: Sink, part: int, gradient: np.ndarray, tile: Tile, groups: range, source: Source
) -> None:
    """The transpose of `fetch`."""
    size = tile.starts[len(groups)]
    if len(source.indices):
        shift = sink.shifts[part]
        for column in columns(gradient):
            for place in range(size):
                row = element(tile.rows, place) + shift
                add(sink.values, (row, column), load(gradient, (place, column)))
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


@routine
def _to_basis(
    basis: np.ndarray, part: int, gradient: np.ndarray, tile: Tile, size: int, relative: np.ndarray
) -> None:
    for column in columns(gradient):
        x = y = z = spread(ZERO)
        for place in range(size):
            at, each = 3 * element(tile.pairs, place), load(gradient, (place, column))
            x = fma(each, element(relative, at), x)
            y = fma(each, element(relative, at + 1), y)
            z = fma(each, element(relative, at + 2), z)
        add(basis, (part, 0, column), x)
        add(basis, (part, 1, column), y)
        add(basis, (part, 2, column), z)


@routine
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
        store(relative, (0, 3 * element(tile.pairs, place)), three_sums(x, y, z))
