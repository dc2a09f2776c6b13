"""BatchNorm, ReLU, a linear layer and a maximum. Only the winners carry a gradient back."""

import numpy as np
import torch
from torch import Tensor

from pointflow.ops.cpu import threads
from pointflow.ops.cpu.compiler import kernel, routine
from pointflow.ops.cpu.lanes import fma, load, maximum, spread, store
from pointflow.ops.cpu.matmul import BLOCK_ROWS, matmul
from pointflow.ops.fused.cpu import steps, tiles
from pointflow.ops.fused.cpu.arrays import (
    Parts,
    Sink,
    Source,
    as_array,
    as_source,
    blank,
    padded,
    sums,
    total,
)
from pointflow.ops.fused.cpu.tiles import ZERO, Tile
from pointflow.ops.fused.rows import Rows, RowsGradient, norm_gradient


def project_max(rows: Rows, norm: Tensor, weight: Tensor, measured: bool) -> list[Tensor]:
    parts, (outer, inner) = Parts(rows), weight.shape
    firsts, seconds = sums(len(parts), 1, inner), sums(len(parts), inner + BLOCK_ROWS, inner)
    maxima, winners = (
        blank(len(rows.counts), outer),
        blank(len(rows.counts), outer, dtype=torch.int32),
    )
    inputs = as_source(rows), padded(norm), padded(weight.T), measured
    parts.run(_forward, *inputs, firsts, seconds, maxima, winners)
    count = rows.counts.sum()
    offset = total(firsts, 1, inner)[0] / count
    covariance = total(seconds, inner, inner) / count - offset.outer(offset)
    mean = offset + norm[2].relu() * measured
    return [mean, covariance, torch.from_numpy(maxima), torch.from_numpy(winners)]


def project_max_backward(
    rows: Rows,
    norm: Tensor,
    weight: Tensor,
    measured: bool,
    outputs: list[Tensor],
    gradients: list[Tensor],
    moving: bool,
) -> tuple[RowsGradient, Tensor, Tensor, None]:
    parts, (outer, inner) = Parts(rows, scattering=True), weight.shape
    sink, share = parts.sink(rows, moving), measured / rows.counts.sum()
    norm_sums, weight_sums = sums(len(parts), 2, inner), sums(len(parts), outer, inner)
    inputs = as_source(rows), padded(norm), padded(weight)
    pull = padded(torch.stack([gradients[0] * share, outputs[0]]))
    slopes = padded((gradients[1] + gradients[1].T) * share)
    above = pull, slopes, as_array(gradients[2]), as_array(outputs[3], torch.int32)
    parts.run(_backward, *inputs, *above, sink, norm_sums, weight_sums)
    return (
        parts.gradient(rows, sink),
        norm_gradient(norm, total(norm_sums, 2, inner)),
        total(weight_sums, outer, inner),
        None,
    )


@kernel
def _forward(
    queue: np.ndarray,
    bounds: np.ndarray,
    source: Source,
    norm: np.ndarray,
    transposed_weight: np.ndarray,
    measured: bool,
    firsts: np.ndarray,
    seconds: np.ndarray,
    maxima: np.ndarray,
    winners: np.ndarray,
) -> None:
    tile, width = tiles.new_tile(source), source.values.shape[1]
    x, y = tiles.new_sheet(tile, width), tiles.new_sheet(tile, maxima.shape[1])
    for part, _ in threads.claim(queue):
        for first in tiles.firsts(tile, bounds, part):
            groups, size = tiles.select(tile, source, first, bounds[part + 1])
            tiles.fetch(x, tile, groups, source)
            steps.activate(x, x, size, norm)
            matmul(y, x, transposed_weight, size, width, False, False)
            steps.maximise(maxima, winners, y, tile, groups)
            if measured:
                _weigh(x, tile, size, norm, firsts, part)
                matmul(seconds[part], x, x, width, size, True, True)


@routine
def _weigh(
    x: np.ndarray, tile: Tile, size: int, norm: np.ndarray, firsts: np.ndarray, part: int
) -> None:
    """Sums the rows, and readies them for a product with themselves.

    They are measured from ReLU(shift), which is near their mean, so that few digits cancel.
    """
    for column in tiles.columns(x):
        origin, added = maximum(load(norm, (2, column)), ZERO), spread(ZERO)
        for place in range(size):
            value, count = load(x, (place, column)) - origin, tile.counts[place]
            added = fma(value, count, added)
            store(x, (place, column), value if count == 1 else value * np.sqrt(count))
        tiles.add(firsts, (part, 0, column), added)


@kernel
def _backward(
    queue: np.ndarray,
    bounds: np.ndarray,
    source: Source,
    norm: np.ndarray,
    weight: np.ndarray,
    pull: np.ndarray,
    slopes: np.ndarray,
    prizes: np.ndarray,
    winners: np.ndarray,
    sink: Sink,
    norm_sums: np.ndarray,
    weight_sums: np.ndarray,
) -> None:
    tile, width = tiles.new_tile(source), source.values.shape[1]
    x, activated = tiles.new_sheet(tile, width), tiles.new_sheet(tile, width)
    centred, dx = tiles.new_sheet(tile, width), tiles.new_sheet(tile, width)
    for part, _ in threads.claim(queue):
        for first in tiles.firsts(tile, bounds, part):
            groups, size = tiles.select(tile, source, first, bounds[part + 1])
            tiles.fetch(x, tile, groups, source)
            steps.activate(activated, x, size, norm)
            _centre(centred, dx, activated, tile, size, pull)
            matmul(dx, centred, slopes, size, width, False, True)
            _reward(dx, weight_sums[part], activated, tile, groups, weight, prizes, winners)
            steps.activate_backward(dx, x, activated, size, norm, norm_sums, part)
            tiles.scatter(sink, part, dx, tile, groups, source)


@routine
def _centre(
    centred: np.ndarray, dx: np.ndarray, x: np.ndarray, tile: Tile, size: int, pull: np.ndarray
) -> None:
    """Sets the rows less their mean, and their gradient through the mean, both times the count."""
    for column in tiles.columns(x):
        constant, mean = load(pull, (0, column)), load(pull, (1, column))
        for place in range(size):
            store(centred, (place, column), (load(x, (place, column)) - mean) * tile.counts[place])
            store(dx, (place, column), constant * tile.counts[place])


@routine
def _reward(
    dx: np.ndarray,
    weight_gradient: np.ndarray,
    x: np.ndarray,
    tile: Tile,
    groups: range,
    weight: np.ndarray,
    prizes: np.ndarray,
    winners: np.ndarray,
) -> None:
    """The linear layer's backward pass, for a gradient with one entry in each group and channel."""
    for group in groups:
        own = tiles.places(tile, groups, group)
        for channel in range(len(weight) if len(own) else 0):
            prize, place = prizes[group, channel], own.start + winners[group, channel]
            for column in tiles.columns(x) if prize != 0 else range(0):
                tiles.add(dx, (place, column), load(weight, (channel, column)) * prize)
                tiles.add(weight_gradient, (channel, column), load(x, (place, column)) * prize)
