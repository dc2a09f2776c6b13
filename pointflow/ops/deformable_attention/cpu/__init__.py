"""Deformable attention on a CPU: lays out the arrays, and shares out the work."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pointflow.ops.cpu import threads
from pointflow.ops.deformable_attention.cpu import kernels

# Samples that make it worth waking a thread.
JOB = 2**14
# Samples for each pixel that repay a copy with each head's pixels together. In place, a head's
# pixels lie a power of two apart, and so compete for a fraction of the cache.
REGROUPED_FROM = 2


def attend(
    values: Tensor, locations: Tensor, weights: Tensor, shapes: list[tuple[int, int]]
) -> Tensor:
    """(B, S, M, D) -> (B, Q, M * D)."""
    pixels = _pixels(values, weights)
    sums = weights.new_empty((*weights.shape[:3], pixels.shape[3]))
    _by_query(kernels.gather, _samples(locations, weights, shapes), pixels, _by_row(sums))
    return _unpadded(sums, values).flatten(2)


def attend_backward(
    gradient: Tensor,
    values: Tensor,
    locations: Tensor,
    weights: Tensor,
    shapes: list[tuple[int, int]],
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of values, locations and weights."""
    samples, pixels = _samples(locations, weights, shapes), _pixels(values, weights)
    batch, area, heads, size = values.shape
    pulls = _by_row(_padded(gradient.unflatten(2, (heads, size))))
    to_locations, to_weights = torch.empty_like(locations), torch.empty_like(weights)
    outputs = _by_row(to_locations), _by_row(to_weights)
    _by_query(kernels.differentiate, samples, pixels, pulls, *outputs)
    # A thread sums a whole head of an image, so the order of the terms never varies.
    to_values = weights.new_empty((batch, area, heads, pixels.shape[3]))
    threads.run(kernels.scatter, batch * heads, 1, samples, pulls, to_values.numpy())
    return _unpadded(to_values, values), to_locations, to_weights


def _by_query(kernel: Any, samples: kernels.Samples, *arrays: np.ndarray) -> None:
    rows, count = samples.weights.shape
    threads.run(kernel, rows, JOB // count, samples, *arrays)


def _samples(locations: Tensor, weights: Tensor, shapes: list[tuple[int, int]]) -> kernels.Samples:
    _, queries, heads, _, points = weights.shape
    heights, widths = np.array(shapes, np.float32).T
    areas = heights * widths
    maps = np.repeat([heights, widths, areas.cumsum() - areas], points, axis=1)
    return kernels.Samples(_by_row(locations), _by_row(weights), maps, queries, heads)


def _pixels(values: Tensor, weights: Tensor) -> np.ndarray:
    """(B, S, M, D), or (B * M, S, 1, D) if that is worth a copy."""
    if weights.numel() >= REGROUPED_FROM * values.shape[:3].numel():
        values = values.transpose(1, 2).flatten(0, 1)[:, :, None]
    return _padded(values).numpy()


def _by_row(tensor: Tensor) -> np.ndarray:
    return tensor.detach().flatten(3).flatten(0, 2).numpy()


def _padded(tensor: Tensor) -> Tensor:
    tensor, missing = tensor.detach().float(), -tensor.shape[3] % kernels.CHANNELS
    return (pad(tensor, (0, missing)) if missing else tensor).contiguous()


def _unpadded(tensor: Tensor, values: Tensor) -> Tensor:
    return tensor[..., : values.shape[3]].to(values.dtype).contiguous()
