"""The four passes, in plain torch. Autograd gives their gradients.

A `norm` is a BatchNorm as a (3, C) tensor: centre, scale and shift. `moments` are a (2, C) tensor:
the mean and the biased variance, with each row weighing as much as its count.
"""

import torch
from torch import Tensor

from pointflow.ops.fused.rows import Rows


def summarise(rows: Rows, pooled: bool) -> tuple[Tensor, Tensor]:
    """The rows' moments, and each group's maximum: (M, C) if `pooled`, or else (0, C)."""
    x = _written_out(rows)
    return _moments(x, rows.counts), _maximum(x, rows.counts)[: len(x) if pooled else 0]


def project(rows: Rows, norm: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """BatchNorm, ReLU and a (G, C) weight: the moments of the result, and it as (M * k, G)."""
    y = (_activated(rows, norm) @ weight.T).where(rows.counts[..., None] > 0, 0)
    y = y.to(rows.values.dtype)
    return _moments(y.to(norm.dtype), rows.counts), y.flatten(0, 1)


def project_max(
    rows: Rows, norm: Tensor, weight: Tensor, measured: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """Each group's maximum of the same result, (M, G).

    Before it come the mean (C,) and the covariance (C, C) of what the weight multiplies, from
    which the result's moments follow. They are zero unless `measured`.
    """
    x = _activated(rows, norm)
    shares = rows.counts.to(x.dtype).flatten() / rows.counts.sum() * measured
    mean = shares @ x.flatten(0, 1)
    centred = x.flatten(0, 1) - mean
    return mean, (centred.T * shares) @ centred, _maximum(x @ weight.T, rows.counts)


def attend(scores: Rows, values: Rows, norm: Tensor, weight: Tensor) -> tuple[Tensor]:
    """(M, C) sums of each group's values, channel c weighed by the softmax of score c mod G.

    The scores pass through BatchNorm, ReLU and a (G, G) weight first. Both have the same counts,
    which here only mark the padding.
    """
    real = scores.counts[..., None] > 0
    logits = (_activated(scores, norm) @ weight.T).where(real, torch.finfo(norm.dtype).min)
    weights = (logits.softmax(dim=1) * real).repeat(1, 1, values.values.shape[1] // len(weight))
    return ((weights * _written_out(values)).sum(dim=1).to(values.values.dtype),)


def _written_out(rows: Rows) -> Tensor:
    """(M, k, C), in float32 at least."""
    x = rows.values.to(torch.promote_types(rows.values.dtype, torch.float32))
    x = x.unflatten(0, rows.counts.shape) if rows.indices is None else x[rows.indices]
    if rows.centres is not None:
        x = x - rows.centres[:, None]
    if rows.relative is not None and rows.basis is not None:
        x = x + rows.relative @ rows.basis
    return x


def _activated(rows: Rows, norm: Tensor) -> Tensor:
    centre, scale, shift = norm
    return ((_written_out(rows) - centre) * scale + shift).relu()


def _moments(x: Tensor, counts: Tensor) -> Tensor:
    shares = counts.to(x.dtype)[..., None] / counts.sum()
    mean = (shares * x).sum((0, 1))
    return torch.stack([mean, (shares * (x - mean).square()).sum((0, 1))])


def _maximum(x: Tensor, counts: Tensor) -> Tensor:
    """Zero for a group that is all padding."""
    real = counts[..., None] > 0
    return x.where(real, -torch.inf).max(dim=1).values.where(real.any(dim=1), 0)
