"""BatchNorm, given the moments of an input that was never written out."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from pointflow.ops.fused.passes import has_kernels


class SharingNorm(_BatchNorm):
    """A BatchNorm whose statistics also cover rows that lie elsewhere."""

    def shared(self, moments: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
        """The (2, C) moments and the number of the rows here -> those of all rows."""
        raise NotImplementedError


_KNOWN = (nn.Linear, nn.BatchNorm1d, nn.ReLU)
_FAMILIES = (nn.Sequential, SharingNorm)


def suits(features: Tensor, *layers: nn.Module) -> bool:
    """Whether kernels can stand in for these layers. They cannot for torch's SyncBatchNorm."""
    parts = [part for layer in layers for part in layer.modules()]
    plain = all(type(part) in _KNOWN or isinstance(part, _FAMILIES) for part in parts)
    return plain and has_kernels(features)


def wide(tensor: Tensor) -> Tensor:
    """In float32 at least."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def as_tensor(norm: Any, moments: Tensor | None, bias: Tensor | None, total: Tensor) -> Tensor:
    """Centre, scale and shift (3, C), for `total` rows to which `bias` has yet to be added.

    In training this takes the rows' `moments`, and updates the running statistics.
    """
    if norm.training and moments is not None:
        if isinstance(norm, SharingNorm):
            moments, total = norm.shared(moments, total)
        centre, variance = moments
        _track(norm, centre if bias is None else centre + bias, variance, total)
        # The mean cancels the bias. Its gradient is zero rather than missing, as the optimiser
        # and DDP expect.
        centre = centre if bias is None else centre.add(bias, alpha=0)
    else:
        centre, variance = wide(norm.running_mean), wide(norm.running_var)
        centre = centre if bias is None else centre - bias
    return torch.stack([centre, norm.weight * (variance + norm.eps).rsqrt(), wide(norm.bias)])


def moments_after(weight: Tensor, mean: Tensor, covariance: Tensor) -> Tensor:
    """The moments of `x @ weight.T`, from the mean and the covariance of x."""
    return torch.stack([weight @ mean, (weight @ covariance * weight).sum(dim=1).clamp(min=0)])


@torch.no_grad()
def _track(norm: Any, mean: Tensor, variance: Tensor, total: Tensor) -> None:
    norm.num_batches_tracked.add_(1)
    rate = 1 / norm.num_batches_tracked if norm.momentum is None else norm.momentum
    unbiased = variance * (total / (total - 1).clamp(min=1))
    norm.running_mean.lerp_(mean.to(norm.running_mean.dtype), rate)
    norm.running_var.lerp_(unbiased.to(norm.running_var.dtype), rate)
