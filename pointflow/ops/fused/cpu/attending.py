"""Scores to softmax weights, and the weighted sum of each group's values."""

import math

import numpy as np
import torch
from torch import Tensor

from pointflow.ops.cpu import threads
from pointflow.ops.cpu.compiler import inline, kernel, routine
from pointflow.ops.cpu.lanes import WIDTH, exp, fma, load, maximum, read, spread, store, write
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


def attend(scores: Rows, values: Rows, norm: Tensor, weight: Tensor) -> list[Tensor]:
    attended = blank(len(values.counts), values.values.shape[1])
    mix = padded(weight[_lanes(values, weight)].T)
    Parts(values).run(_forward, as_source(scores), as_source(values), padded(norm), mix, attended)
    return [torch.from_numpy(attended).to(values.values.dtype)]


def attend_backward(
    scores: Rows,
    values: Rows,
    norm: Tensor,
    weight: Tensor,
    outputs: list[Tensor],
    gradients: list[Tensor],
    moving: bool,
) -> tuple[RowsGradient, RowsGradient, Tensor, Tensor]:
    parts, lanes, width = Parts(values, scattering=True), _lanes(values, weight), len(weight)
    sinks = parts.sink(scores, moving), parts.sink(values, moving)
    norm_sums = sums(len(parts), 2, width)
    weight_sums = sums(len(parts), len(lanes) + BLOCK_ROWS, width)
    inputs = as_source(scores), as_source(values), padded(norm)
    mixes = padded(weight[lanes].T), padded(weight[lanes])
    parts.run(_backward, *inputs, *mixes, as_array(gradients[0]), *sinks, norm_sums, weight_sums)
    return (
        parts.gradient(scores, sinks[0]),
        parts.gradient(values, sinks[1]),
        norm_gradient(norm, total(norm_sums, 2, width)),
        weight.new_zeros(weight.shape).index_add_(0, lanes, total(weight_sums, len(lanes), width)),
    )


def _lanes(values: Rows, weight: Tensor) -> Tensor:
    """Repeats the G scores until they fill whole vectors, so that they line up with the values."""
    return torch.arange(min(math.lcm(len(weight), WIDTH), values.values.shape[1])) % len(weight)


@inline
def _beside(weights: np.ndarray, column: int) -> int:
    """The column of the weights that serves a column of the values."""
    return column % (weights.shape[1] - WIDTH)


@kernel
def _forward(
    queue: np.ndarray,
    bounds: np.ndarray,
    scores: Source,
    values: Source,
    norm: np.ndarray,
    mix: np.ndarray,
    attended: np.ndarray,
) -> None:
    tile = tiles.new_tile(values)
    raw, weights = tiles.new_sheet(tile, len(mix)), tiles.new_sheet(tile, mix.shape[1] - WIDTH)
    x = tiles.new_sheet(tile, attended.shape[1])
    for part, _ in threads.claim(queue):
        for first in tiles.firsts(tile, bounds, part):
            groups, size = tiles.select(tile, values, first, bounds[part + 1])
            tiles.fetch(raw, tile, groups, scores)
            steps.activate(raw, raw, size, norm)
            matmul(weights, raw, mix, size, len(mix), False, False)
            _softmax(weights, tile, groups)
            tiles.fetch(x, tile, groups, values)
            _weigh(attended, x, weights, tile, groups)


@kernel
def _backward(
    queue: np.ndarray,
    bounds: np.ndarray,
    scores: Source,
    values: Source,
    norm: np.ndarray,
    mix: np.ndarray,
    weight: np.ndarray,
    gradient: np.ndarray,
    score_sink: Sink,
    value_sink: Sink,
    norm_sums: np.ndarray,
    weight_sums: np.ndarray,
) -> None:
    tile = tiles.new_tile(values)
    raw, activated = tiles.new_sheet(tile, len(mix)), tiles.new_sheet(tile, len(mix))
    weights, dweights = tiles.new_sheet(tile, len(weight)), tiles.new_sheet(tile, len(weight))
    x, draw = tiles.new_sheet(tile, gradient.shape[1]), tiles.new_sheet(tile, len(mix))
    for part, _ in threads.claim(queue):
        for first in tiles.firsts(tile, bounds, part):
            groups, size = tiles.select(tile, values, first, bounds[part + 1])
            tiles.fetch(raw, tile, groups, scores)
            steps.activate(activated, raw, size, norm)
            matmul(weights, activated, mix, size, len(mix), False, False)
            _softmax(weights, tile, groups)
            tiles.fetch(x, tile, groups, values)

            _weigh_backward(x, dweights, weights, gradient, tile, groups)
            tiles.scatter(value_sink, part, x, tile, groups, values)
            _softmax_backward(dweights, weights, tile, groups)
            steps.linear_backward(draw, weight_sums[part], dweights, activated, size, weight)
            steps.activate_backward(draw, raw, activated, size, norm, norm_sums, part)
            tiles.scatter(score_sink, part, draw, tile, groups, scores)


@routine
def _softmax(x: np.ndarray, tile: Tile, groups: range) -> None:
    for group in groups:
        own = tiles.places(tile, groups, group)
        for column in tiles.columns(x):
            highest, added = spread(np.float32(-np.inf)), spread(ZERO)
            for place in own:
                highest = maximum(highest, load(x, (place, column)))
            for place in own:
                power = exp(load(x, (place, column)) - highest)
                store(x, (place, column), power)
                added = added + power
            share = np.float32(1) / added
            for place in own:
                store(x, (place, column), load(x, (place, column)) * share)


@routine
def _softmax_backward(gradient: np.ndarray, weights: np.ndarray, tile: Tile, groups: range) -> None:
    for group in groups:
        own = tiles.places(tile, groups, group)
        for column in tiles.columns(weights):
            mean = spread(ZERO)
            for place in own:
                mean = fma(load(weights, (place, column)), load(gradient, (place, column)), mean)
            for place in own:
                at = (place, column)
                store(gradient, at, load(weights, at) * (load(gradient, at) - mean))


@routine
def _weigh(out: np.ndarray, x: np.ndarray, weights: np.ndarray, tile: Tile, groups: range) -> None:
    for column in tiles.columns(x):
        beside = _beside(weights, column)
        for group in groups:
            added = spread(ZERO)
            for place in tiles.places(tile, groups, group):
                added = fma(load(weights, (place, beside)), load(x, (place, column)), added)
            write(out, group, column, added)


@routine
def _weigh_backward(
    x: np.ndarray,
    dweights: np.ndarray,
    weights: np.ndarray,
    gradient: np.ndarray,
    tile: Tile,
    groups: range,
) -> None:
    """Sets the gradient of the weights, and replaces x with its own."""
    for column in tiles.columns(x):
        beside = _beside(weights, column)
        for group in groups:
            above = read(gradient, group, column)
            for place in tiles.places(tile, groups, group):
                earlier = load(dweights, (place, beside)) if beside != column else spread(ZERO)
                store(dweights, (place, beside), fma(above, load(x, (place, column)), earlier))
                store(x, (place, column), above * load(weights, (place, beside)))
