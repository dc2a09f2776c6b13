"""The moments of rows, and their maxima."""

import numpy as np
import torch
from torch import Tensor

from pointflow.ops.cpu import threads
from pointflow.ops.cpu.compiler import kernel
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
)
from pointflow.ops.fused.rows import Rows, RowsGradient, merged_moments, pull_of_moments


def summarise(rows: Rows, pooled: bool) -> list[Tensor]:
    parts, width = Parts(rows), rows.values.shape[1]
    moments, shape = sums(len(parts), 3, width), (len(rows.counts) * pooled, width)
    maxima, winners = blank(*shape), blank(*shape, dtype=torch.int32)
    parts.run(_forward, as_source(rows), moments, maxima, winners)
    merged = merged_moments(torch.from_numpy(moments[..., :width]))
    return [merged, torch.from_numpy(maxima), torch.from_numpy(winners)]


def summarise_backward(
    rows: Rows, pooled: bool, outputs: list[Tensor], gradients: list[Tensor], moving: bool
) -> tuple[RowsGradient, None]:
    parts = Parts(rows, scattering=True)
    sink, pull = parts.sink(rows, moving), pull_of_moments(outputs[0], gradients[0], rows.counts)
    prizes, winners = as_array(gradients[1]), as_array(outputs[2], torch.int32)
    parts.run(_backward, as_source(rows), padded(pull), prizes, winners, sink)
    return parts.gradient(rows, sink), None


@kernel
def _forward(
    queue: np.ndarray,
    bounds: np.ndarray,
    source: Source,
    moments: np.ndarray,
    maxima: np.ndarray,
    winners: np.ndarray,
) -> None:
    tile = tiles.new_tile(source)
    x = tiles.new_sheet(tile, source.values.shape[1])
    for part, _ in threads.claim(queue):
        for first in tiles.firsts(tile, bounds, part):
            groups, size = tiles.select(tile, source, first, bounds[part + 1])
            tiles.fetch(x, tile, groups, source)
            steps.measure(moments, part, x, tile, size)
            if len(maxima):
                steps.maximise(maxima, winners, x, tile, groups)


@kernel
def _backward(
    queue: np.ndarray,
    bounds: np.ndarray,
    source: Source,
    pull: np.ndarray,
    prizes: np.ndarray,
    winners: np.ndarray,
    sink: Sink,
) -> None:
    tile = tiles.new_tile(source)
    x = tiles.new_sheet(tile, source.values.shape[1])
    for part, _ in threads.claim(queue):
        for first in tiles.firsts(tile, bounds, part):
            groups, size = tiles.select(tile, source, first, bounds[part + 1])
            tiles.fetch(x, tile, groups, source)
            steps.measure_backward(x, tile, size, pull)
            if len(winners):
                steps.maximise_backward(x, prizes, winners, tile, groups)
            tiles.scatter(sink, part, x, tile, groups, source)
