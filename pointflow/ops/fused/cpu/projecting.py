"""BatchNorm, ReLU and a linear layer, with the moments of the result."""

import numpy as np
import torch
from torch import Tensor

from pointflow.ops.cpu import threads
from pointflow.ops.cpu.compiler import inline, kernel
from pointflow.ops.cpu.lanes import load, store
from pointflow.ops.cpu.matmul import BLOCK_ROWS, matmul
from pointflow.ops.fused.cpu import steps, tiles
from pointflow.ops.fused.cpu.arrays import (
    Parts,
    Sink,
    Source,
    as_rows,
    as_source,
    blank,
    padded,
    sums,
    total,
)
from pointflow.ops.fused.rows import (
    Rows,
    RowsGradient,
    merged_moments,
    norm_gradient,
    pull_of_moments,
)


def project(rows: Rows, norm: Tensor, weight: Tensor) -> list[Tensor]:
    parts, width = Parts(rows), len(weight)
    moments, projected = sums(len(parts), 3, width), blank(rows.counts.numel(), width)
    parts.run(_forward, as_source(rows), padded(norm), padded(weight.T), moments, projected)
    merged = merged_moments(torch.from_numpy(moments[..., :width]))
    return [merged, torch.from_numpy(projected).to(rows.values.dtype)]


def project_backward(
    rows: Rows,
    norm: Tensor,
    weight: Tensor,
    outputs: list[Tensor],
    gradients: list[Tensor],
    moving: bool,
) -> tuple[RowsGradient, Tensor, Tensor]:
    parts, (outer, inner) = Parts(rows, scattering=True), weight.shape
    sink, pull = parts.sink(rows, moving), pull_of_moments(outputs[0], gradients[0], rows.counts)
    norm_sums, weight_sums = sums(len(parts), 2, inner), sums(len(parts), outer + BLOCK_ROWS, inner)
    inputs = as_source(rows), padded(norm), padded(weight)
    above = as_rows(outputs[1]), as_rows(gradients[1]), padded(pull)
    parts.run(_backward, *inputs, *above, sink, norm_sums, weight_sums)
    return (
        parts.gradient(rows, sink),
        norm_gradient(norm, total(norm_sums, 2, inner)),
        total(weight_sums, outer, inner),
    )


@kernel
def _forward(
    queue: np.ndarray,
    bounds: np.ndarray,
    source: Source,
    norm: np.ndarray,
    transposed_weight: np.ndarray,
    moments: np.ndarray,
    projected: np.ndarray,
) -> None:
    tile, width = tiles.new_tile(source), source.values.shape[1]
    x, y = tiles.new_sheet(tile, width), tiles.new_sheet(tile, projected.shape[1])
    for part, _ in threads.claim(queue):
        for first in tiles.firsts(tile, bounds, part):
            groups, size = tiles.select(tile, source, first, bounds[part + 1])
            tiles.fetch(x, tile, groups, source)
            steps.activate(x, x, size, norm)
            matmul(y, x, transposed_weight, size, width, False, False)
            steps.measure(moments, part, y, tile, size)
            tiles.put(projected, y, tile, groups, source.counts.shape[1])


@kernel
def _backward(
    queue: np.ndarray,
    bounds: np.ndarray,
    source: Source,
    norm: np.ndarray,
    weight: np.ndarray,
    projected: np.ndarray,
    gradient: np.ndarray,
    pull: np.ndarray,
    sink: Sink,
    norm_sums: np.ndarray,
    weight_sums: np.ndarray,
) -> None:
    tile, width = tiles.new_tile(source), source.values.shape[1]
    x, activated = tiles.new_sheet(tile, width), tiles.new_sheet(tile, width)
    dx, dy = tiles.new_sheet(tile, width), tiles.new_sheet(tile, len(weight))
    for part, _ in threads.claim(queue):
        for first in tiles.firsts(tile, bounds, part):
            groups, size = tiles.select(tile, source, first, bounds[part + 1])
            tiles.fetch(x, tile, groups, source)
            steps.activate(activated, x, size, norm)
            _whole_gradient(dy, tile, size, projected, gradient, pull)
            steps.linear_backward(dx, weight_sums[part], dy, activated, size, weight)
            steps.activate_backward(dx, x, activated, size, norm, norm_sums, part)
            tiles.scatter(sink, part, dx, tile, groups, source)


@inline
def _whole_gradient(
    dy: np.ndarray,
    tile: tiles.Tile,
    size: int,
    projected: np.ndarray,
    gradient: np.ndarray,
    pull: np.ndarray,
) -> None:
    """What the result gets through its moments, and directly."""
    for column in tiles.columns(dy):
        for place in range(size):
            store(dy, (place, column), load(projected, (tile.pairs[place], column)))
    steps.measure_backward(dy, tile, size, pull)
    for column in tiles.columns(dy):
        for place in range(size):
            tiles.add(dy, (place, column), load(gradient, (tile.pairs[place], column)))
