"""Point Transformer's vector attention."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import linear

from pointflow.ops.fused import passes
from pointflow.ops.fused.norms import as_tensor, moments_after, wide
from pointflow.ops.fused.rows import Rows


def vector_attention(
    position: Any,
    score: Any,
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    counts: Tensor,
    indices: Tensor,
    relative: Tensor,
) -> Tensor:
    """The sum over neighbours of `softmax(score(key - query + p)) * (value + p)`: (M, C).

    Args:
        position: gives p from `relative`: (Linear to 3, BatchNorm1d, ReLU), Linear to C.
        score: BatchNorm1d, ReLU, (Linear to G, BatchNorm1d, ReLU), Linear to G.
        queries: (M, C).
        keys, values: (N, C).
        counts: (M, k) float32: one for a neighbour, and zero for padding.
        indices: (M, k) rows of `keys` and `values`.
        relative: (M, k, 3), and zero at padding.
    """
    (narrow, narrow_norm, _), widen = position
    relation_norm, _, (squeeze, squeeze_norm, _), mix = score
    with torch.autocast(values.device.type, enabled=False):
        total = counts.sum()
        hidden = _hidden_position(narrow, narrow_norm, relative, total)
        basis = wide(widen.weight).T
        relation = Rows(keys, counts, indices, queries, hidden, basis)
        moments = passes.summarise(relation, False)[0] if relation_norm.training else None
        norm = as_tensor(relation_norm, moments, widen.bias, total)
        moments, scores = passes.project(relation, norm, wide(squeeze.weight))
        norm = as_tensor(squeeze_norm, moments, squeeze.bias, total)
        shifted = Rows(values, counts, indices, None, hidden, basis)
        [attended] = passes.attend(Rows(scores, counts), shifted, norm, wide(mix.weight))
        # The weights add up to one, so p's bias can come last. The softmax cancels the scores'.
        return attended + widen.bias.add(mix.bias.sum(), alpha=0).to(attended.dtype)


def _hidden_position(layer: Any, norm: Any, relative: Tensor, total: Tensor) -> Tensor:
    """Linear, BatchNorm and ReLU. Torch is slow on rows of three, so a row is a whole group."""
    k, weight, moments = relative.shape[1], wide(layer.weight), None
    steps = relative.flatten(1)
    if norm.training:
        # A point is its own neighbour, so the mean is never large beside the spread.
        mean = steps.sum(dim=0).view(k, 3).sum(dim=0) / total
        products = (steps.T @ steps).view(k, 3, k, 3).diagonal(dim1=0, dim2=2).sum(dim=2)
        moments = moments_after(weight, mean, products / total - mean.outer(mean))
    centre, scale, shift = as_tensor(norm, moments, layer.bias, total)
    slots = torch.eye(k, dtype=steps.dtype, device=steps.device)
    blocks = torch.kron(slots, weight * scale[:, None])
    return linear(steps, blocks, (shift - centre * scale).repeat(k)).relu_().view(relative.shape)
