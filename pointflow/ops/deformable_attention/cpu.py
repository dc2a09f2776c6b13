"""Deformable attention on a CPU.

One vector step finds the four pixels around each of 16 samples. A second kind of vector then holds
32 channels of a pixel, and no sample is written out.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pointflow.ops.cpu import threads
from pointflow.ops.cpu.compiler import inline, kernel
from pointflow.ops.cpu.lanes import (
    WIDTH,
    Vector,
    aligned,
    element,
    floor,
    fma,
    load,
    loader,
    maximum,
    minimum,
    picker,
    prefetch,
    read,
    store,
    to_int32,
    where,
    write,
    zeros_like,
)

# Heads are padded to a multiple of this.
CHANNELS = 2 * WIDTH
# Samples that make it worth waking a thread.
JOB = 2**13
# Queries by which a head's inputs are fetched ahead. They lie too far apart for the hardware.
AHEAD = 4

_channels = loader(CHANNELS)
_evens, _odds = picker(range(0, 2 * WIDTH, 2)), picker(range(1, 2 * WIDTH, 2))
_ZIPPED = [lane + side for lane in range(WIDTH) for side in (0, WIDTH)]
_zip_low, _zip_high = picker(_ZIPPED[:WIDTH]), picker(_ZIPPED[WIDTH:])


def attend(
    values: Tensor, locations: Tensor, weights: Tensor, shapes: list[tuple[int, int]]
) -> Tensor:
    """(B, S, M, D) -> (B, Q, M * D)."""
    inputs = _inputs(values, locations, weights, shapes)
    batch, queries, heads, levels, points = weights.shape
    sums = weights.new_empty((batch, queries, heads, inputs[0].shape[3]))
    step = JOB // (heads * levels * points)
    threads.run(_attend, batch * queries, step, *inputs, sums.flatten(0, 2).numpy())
    return _unpadded(sums, values).flatten(2)


def attend_backward(
    gradient: Tensor,
    values: Tensor,
    locations: Tensor,
    weights: Tensor,
    shapes: list[tuple[int, int]],
) -> tuple[Tensor, Tensor, Tensor]:
    """A thread takes one head of one image at a time, so nothing is summed in a varying order."""
    inputs = _inputs(values, locations, weights, shapes)
    batch, _, heads, size = values.shape
    to_values = weights.new_empty(inputs[0].shape)
    to_locations, to_weights = torch.empty_like(locations), torch.empty_like(weights)
    outputs = to_values.numpy(), _by_row(to_locations), _by_row(to_weights)
    pulls = _padded(gradient.view(-1, size))
    threads.run(_attend_backward, batch * heads, 1, *inputs, pulls, *outputs)
    return _unpadded(to_values, values), to_locations, to_weights


def _inputs(
    values: Tensor, locations: Tensor, weights: Tensor, shapes: list[tuple[int, int]]
) -> tuple[np.ndarray, ...]:
    """The last is each sample's map: rows of heights, widths and first pixels."""
    heights, widths = np.array(shapes, np.float32).T
    areas = heights * widths
    maps = np.repeat([heights, widths, areas.cumsum() - areas], weights.shape[4], axis=1)
    return _padded(values), _by_row(locations), _by_row(weights), np.ascontiguousarray(maps)


def _by_row(tensor: Tensor) -> np.ndarray:
    """(B, Q, M, ...) as a matrix with a row for each head of each query."""
    return tensor.detach().flatten(3).flatten(0, 2).numpy()


def _padded(tensor: Tensor) -> np.ndarray:
    tensor, missing = tensor.detach().float(), -tensor.shape[-1] % CHANNELS
    return (pad(tensor, (0, missing)) if missing else tensor).contiguous().numpy()


def _unpadded(tensor: Tensor, values: Tensor) -> Tensor:
    return tensor[..., : values.shape[3]].to(values.dtype).contiguous()


@inline
def _along(position: Vector, side: Vector) -> tuple[Vector, ...]:
    """The two pixels around a position, their shares, and 1 or 0 for whether each is in the map."""
    place = position * side - 0.5
    place = minimum(maximum(place, -2), side + 1)  # `maximum` turns NaN into its second argument
    low = floor(place)
    high, one = low + 1, zeros_like(place) + 1
    low_pixel, high_pixel = maximum(minimum(low, side - 1), 0), maximum(minimum(high, side - 1), 0)
    has_low, has_high = where(low == low_pixel, one, 0), where(high == high_pixel, one, 0)
    return (
        low_pixel,
        high_pixel,
        (high - place) * has_low,
        (place - low) * has_high,
        has_low,
        has_high,
    )


@inline
def _locate(
    locations: np.ndarray,
    maps: np.ndarray,
    row: int,
    first: int,
    weight: Vector,
    pixels: np.ndarray,
    shares: np.ndarray,
    slot: int,
) -> tuple[Vector, Vector]:
    """Writes the four corners of 16 samples from row `slot` on. Returns `_along` for x and y."""
    pairs = read(locations, row, 2 * first), read(locations, row, 2 * first + WIDTH)
    width, start = read(maps, 1, first), read(maps, 2, first)
    x, y = _along(_evens(*pairs), width), _along(_odds(*pairs), read(maps, 0, first))
    for corner in range(4):
        across, down = corner % 2, corner // 2
        store(pixels, slot + corner, to_int32(fma(y[down], width, start) + x[across]))
        store(shares, slot + corner, weight * y[2 + down] * x[2 + across])
    return x, y


@kernel
def _attend(
    queue: np.ndarray,
    values: np.ndarray,
    locations: np.ndarray,
    weights: np.ndarray,
    maps: np.ndarray,
    sums: np.ndarray,
) -> None:
    batch, _, heads, size = values.shape
    queries, samples = len(sums) // (batch * heads), weights.shape[1]
    slots = 4 * ((samples + WIDTH - 1) // WIDTH)
    pixels, shares = aligned(heads * slots, np.int32), aligned(heads * slots, np.float32)
    for start, stop in threads.claim(queue):
        for query in range(start, stop):
            image = query // queries
            for head in range(heads):
                row = query * heads + head
                for first in range(0, samples, WIDTH):
                    slot, weight = head * slots + first // 4, read(weights, row, first)
                    _locate(locations, maps, row, first, weight, pixels, shares, slot)
            for head in range(heads):
                for channel in range(0, size, CHANNELS):
                    upper = lower = zeros_like(_channels(values, 0))
                    for first in range(0, samples, WIDTH):
                        origin = head * slots * WIDTH + 4 * first
                        for at in range(origin, origin + min(WIDTH, samples - first)):
                            for left in (at, at + WIDTH):
                                below = left + 2 * WIDTH
                                found = _channels(
                                    values, (image, element(pixels, left), head, channel)
                                )
                                upper = fma(found, element(shares, left), upper)
                                found = _channels(
                                    values, (image, element(pixels, below), head, channel)
                                )
                                lower = fma(found, element(shares, below), lower)
                    store(sums, (query * heads + head, channel), upper + lower)


@inline
def _fold(a: Vector, b: Vector) -> Vector:
    return _evens(a, b) + _odds(a, b)


@inline
def _fold_four(rows: np.ndarray, at: int) -> Vector:
    low, high = (
        _fold(load(rows, at), load(rows, at + 1)),
        _fold(load(rows, at + 2), load(rows, at + 3)),
    )
    return _fold(low, high)


@inline
def _totals(rows: np.ndarray, at: int) -> Vector:
    """The sums of 16 rows from `at` on, in a quarter of the steps that each alone would take."""
    low = _fold(_fold_four(rows, at), _fold_four(rows, at + 4))
    return _fold(low, _fold(_fold_four(rows, at + 8), _fold_four(rows, at + 12)))


@kernel
def _attend_backward(
    queue: np.ndarray,
    values: np.ndarray,
    locations: np.ndarray,
    weights: np.ndarray,
    maps: np.ndarray,
    pulls: np.ndarray,
    to_values: np.ndarray,
    to_locations: np.ndarray,
    to_weights: np.ndarray,
) -> None:
    batch, area, heads, size = values.shape
    queries, samples = len(pulls) // (batch * heads), weights.shape[1]
    pixels, shares = aligned(4, np.int32), aligned(4, np.float32)
    products = aligned(4 * WIDTH, np.float32)
    products[:] = 0
    # One head's values, each beside its gradient. In place, a head would use a fraction of the cache.
    own = aligned(area * 2 * size // WIDTH, np.float32).reshape(area, 2, size)
    for job, _ in threads.claim(queue):
        image, head = divmod(job, heads)
        for pixel in range(area):
            for channel in range(0, size, CHANNELS):
                found = _channels(values, (image, pixel, head, channel))
                store(own, (pixel, 0, channel), found)
                store(own, (pixel, 1, channel), zeros_like(found))
        for query in range(image * queries, (image + 1) * queries):
            row = query * heads + head
            for each in (locations, weights, pulls, to_locations, to_weights):
                prefetch(each, row + AHEAD * heads)
            for first in range(0, samples, WIDTH):
                weight = read(weights, row, first)
                x, y = _locate(locations, maps, row, first, weight, pixels, shares, 0)
                a = b = c = d = zeros_like(weight)
                for channel in range(0, size, CHANNELS):
                    pull = _channels(pulls, (row, channel))
                    low, high = load(pulls, (row, channel)), load(pulls, (row, channel + WIDTH))
                    for sample in range(min(WIDTH, samples - first)):
                        for at in (sample, sample + WIDTH, sample + 2 * WIDTH, sample + 3 * WIDTH):
                            pixel = element(pixels, at)
                            product = low * load(own, (pixel, 0, channel))
                            store(
                                products,
                                at,
                                fma(high, load(own, (pixel, 0, channel + WIDTH)), product),
                            )
                            summed = _channels(own, (pixel, 1, channel))
                            store(own, (pixel, 1, channel), fma(pull, element(shares, at), summed))
                    a, b = a + _totals(products, 0), b + _totals(products, WIDTH)
                    c, d = c + _totals(products, 2 * WIDTH), d + _totals(products, 3 * WIDTH)
                upper, lower = x[2] * a + x[3] * b, x[2] * c + x[3] * d
                write(to_weights, row, first, y[2] * upper + y[3] * lower)
                to_x = y[2] * (x[5] * b - x[4] * a) + y[3] * (x[5] * d - x[4] * c)
                to_x = to_x * weight * read(maps, 1, first)
                to_y = (y[5] * lower - y[4] * upper) * weight * read(maps, 0, first)
                write(to_locations, row, 2 * first, _zip_low(to_x, to_y))
                write(to_locations, row, 2 * first + WIDTH, _zip_high(to_x, to_y))
        for pixel in range(area):
            for channel in range(0, size, CHANNELS):
                store(to_values, (image, pixel, head, channel), _channels(own, (pixel, 1, channel)))
