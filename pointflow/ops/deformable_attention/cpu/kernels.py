"""The CPU kernels of deformable attention.

One vector step finds the four pixels around each of 16 samples. A wider vector then holds 32
channels of a pixel, and no sample is written out.
"""

from typing import NamedTuple

import numpy as np

from pointflow.ops.cpu import lanes, threads
from pointflow.ops.cpu.compiler import inline, kernel
from pointflow.ops.cpu.lanes import WIDTH, Vector, element, fma, load, read, store, write

# Heads are padded to a multiple of this.
CHANNELS = 2 * WIDTH
# Queries by which rows are fetched ahead. One head's lie too far apart for the hardware to do it.
AHEAD = 4

_channels = lanes.loader(CHANNELS)
_evens, _odds = lanes.picker(range(0, 2 * WIDTH, 2)), lanes.picker(range(1, 2 * WIDTH, 2))
_ZIPPED = [lane + side for lane in range(WIDTH) for side in (0, WIDTH)]
_zip_low, _zip_high = lanes.picker(_ZIPPED[:WIDTH]), lanes.picker(_ZIPPED[WIDTH:])


class Samples(NamedTuple):
    """Matrices have a row for each (image, query, head), in that order."""

    locations: np.ndarray  # (rows, L * K * 2)
    weights: np.ndarray  # (rows, L * K)
    maps: np.ndarray  # (3, L * K) float32: the height, width and first pixel of a sample's map
    queries: int
    heads: int


class Pair(NamedTuple):
    """The two pixels around a position along one axis. Outside the map, share and slope are 0."""

    pixels: tuple[Vector, Vector]
    shares: tuple[Vector, Vector]
    slopes: tuple[Vector, Vector]  # of the shares, by the position


@inline
def _around(position: Vector, side: Vector) -> Pair:
    # `maximum` turns NaN into its second argument.
    place = lanes.minimum(lanes.maximum(position * side - 0.5, -2), side + 1)
    low = lanes.floor(place)
    high = low + 1
    first = lanes.maximum(lanes.minimum(low, side - 1), 0)
    second = lanes.maximum(lanes.minimum(high, side - 1), 0)
    shares = lanes.where(first == low, high - place, 0), lanes.where(second == high, place - low, 0)
    slopes = lanes.where(first == low, 0 - side, 0), lanes.where(second == high, side, 0)
    return Pair((first, second), shares, slopes)


@inline
def _locate(
    samples: Samples, row: int, first: int, corners: np.ndarray, shares: np.ndarray
) -> tuple[Pair, Pair]:
    """Fills in the (4, 16) pixels and weighted shares of a row's samples from `first` on."""
    locations, weights, maps, _, heads = samples
    lanes.prefetch(locations, (row + AHEAD * heads, 2 * first))
    lanes.prefetch(weights, (row + AHEAD * heads, first))
    low, high = read(locations, row, 2 * first), read(locations, row, 2 * first + WIDTH)
    height, width, start = read(maps, 0, first), read(maps, 1, first), read(maps, 2, first)
    x, y = _around(_evens(low, high), width), _around(_odds(low, high), height)
    weight = read(weights, row, first)
    for corner in range(4):
        across, down = corner & 1, corner >> 1
        store(corners, corner, lanes.to_int32(fma(y.pixels[down], width, start) + x.pixels[across]))
        store(shares, corner, weight * y.shares[down] * x.shares[across])
    return x, y


@inline
def _place(samples: Samples, pixels: np.ndarray, item: int) -> tuple[int, int, int]:
    """The row that comes item-th in the order of `pixels`, and its place on their axes 0 and 2."""
    queries, heads = samples.queries, samples.heads
    if pixels.shape[2] == heads:
        return item, item // (queries * heads), item % heads
    plane = item // queries
    return _first_row(samples, plane) + (item - plane * queries) * heads, plane, 0


@inline
def _first_row(samples: Samples, plane: int) -> int:
    """Of the plane-th (image, head)."""
    return plane // samples.heads * samples.queries * samples.heads + plane % samples.heads


@inline
def _corners_of(sample: int) -> tuple[int, int, int, int]:
    return sample, sample + WIDTH, sample + 2 * WIDTH, sample + 3 * WIDTH


@kernel
def gather(queue: np.ndarray, samples: Samples, pixels: np.ndarray, sums: np.ndarray) -> None:
    corners, shares = lanes.aligned(4, np.int32), lanes.aligned(4, np.float32)
    count = samples.weights.shape[1]
    for start, stop in threads.claim(queue):
        for item in range(start, stop):
            row, image, head = _place(samples, pixels, item)
            lanes.prefetch(sums, row + AHEAD * samples.heads)
            for first in range(0, count, WIDTH):
                _locate(samples, row, first, corners, shares)
                for channel in range(0, sums.shape[1], CHANNELS):
                    total = _channels(sums, (row, channel))
                    total = total if first else lanes.zeros_like(total)
                    for sample in range(min(WIDTH, count - first)):
                        part = lanes.zeros_like(total)  # so that no sample waits for the last
                        for at in _corners_of(sample):
                            pixel = _channels(pixels, (image, element(corners, at), head, channel))
                            part = fma(pixel, element(shares, at), part)
                        total += part
                    store(sums, (row, channel), total)


@inline
def _fold(a: Vector, b: Vector) -> Vector:
    return _evens(a, b) + _odds(a, b)


@inline
def _fold_four(rows: np.ndarray, at: int) -> Vector:
    low = _fold(load(rows, at), load(rows, at + 1))
    return _fold(low, _fold(load(rows, at + 2), load(rows, at + 3)))


@inline
def _totals(rows: np.ndarray, at: int) -> Vector:
    """The sums of 16 rows from `at` on, in a quarter of the steps that one at a time would take."""
    low = _fold(_fold_four(rows, at), _fold_four(rows, at + 4))
    return _fold(low, _fold(_fold_four(rows, at + 8), _fold_four(rows, at + 12)))


@inline
def _blend(dots: tuple[Vector, ...], x: tuple[Vector, Vector], y: tuple[Vector, Vector]) -> Vector:
    return y[0] * fma(x[0], dots[0], x[1] * dots[1]) + y[1] * fma(x[0], dots[2], x[1] * dots[3])


@kernel
def differentiate(
    queue: np.ndarray,
    samples: Samples,
    pixels: np.ndarray,
    pulls: np.ndarray,
    to_locations: np.ndarray,
    to_weights: np.ndarray,
) -> None:
    """Both gradients follow from the dot products of a row of `pulls` with each corner."""
    corners, shares = lanes.aligned(4, np.int32), lanes.aligned(4, np.float32)
    products, count = lanes.aligned(4 * WIDTH, np.float32), samples.weights.shape[1]
    products[:] = 0
    for start, stop in threads.claim(queue):
        for item in range(start, stop):
            row, image, head = _place(samples, pixels, item)
            for matrix in (pulls, to_locations, to_weights):
                lanes.prefetch(matrix, row + AHEAD * samples.heads)
            for first in range(0, count, WIDTH):
                x, y = _locate(samples, row, first, corners, shares)
                weight = read(samples.weights, row, first)
                a = b = c = d = lanes.zeros_like(weight)
                for channel in range(0, pulls.shape[1], CHANNELS):
                    low, high = load(pulls, (row, channel)), load(pulls, (row, channel + WIDTH))
                    for sample in range(min(WIDTH, count - first)):
                        for at in _corners_of(sample):
                            pixel = element(corners, at)
                            product = high * load(pixels, (image, pixel, head, channel + WIDTH))
                            product = fma(low, load(pixels, (image, pixel, head, channel)), product)
                            store(products, at, product)
                    a, b = a + _totals(products, 0), b + _totals(products, WIDTH)
                    c, d = c + _totals(products, 2 * WIDTH), d + _totals(products, 3 * WIDTH)
                write(to_weights, row, first, _blend((a, b, c, d), x.shares, y.shares))
                to_x = weight * _blend((a, b, c, d), x.slopes, y.shares)
                to_y = weight * _blend((a, b, c, d), x.shares, y.slopes)
                write(to_locations, row, 2 * first, _zip_low(to_x, to_y))
                write(to_locations, row, 2 * first + WIDTH, _zip_high(to_x, to_y))


@kernel
def scatter(queue: np.ndarray, samples: Samples, pulls: np.ndarray, to_values: np.ndarray) -> None:
    """The transpose of `gather`. An item is one head of one image."""
    corners, shares = lanes.aligned(4, np.int32), lanes.aligned(4, np.float32)
    (_, area, heads, size), count = to_values.shape, samples.weights.shape[1]
    sums = lanes.aligned(area * size // WIDTH, np.float32).reshape(area, size)
    for plane, _ in threads.claim(queue):
        sums[:] = 0
        row, (image, head) = _first_row(samples, plane), divmod(plane, heads)
        for _ in range(samples.queries):
            lanes.prefetch(pulls, row + AHEAD * heads)
            for first in range(0, count, WIDTH):
                _locate(samples, row, first, corners, shares)
                for channel in range(0, size, CHANNELS):
                    pull = _channels(pulls, (row, channel))
                    for sample in range(min(WIDTH, count - first)):
                        for at in _corners_of(sample):
                            cell = element(corners, at), channel
                            store(sums, cell, fma(pull, element(shares, at), _channels(sums, cell)))
            row += heads
        for pixel in range(area):
            for channel in range(0, size, CHANNELS):
                store(to_values, (image, pixel, head, channel), _channels(sums, (pixel, channel)))
