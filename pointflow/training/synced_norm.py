"""BatchNorm over all workers' rows. Unlike torch's, it runs on CPUs and in fused layers."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from pointflow.config.settings import wrong_setting
from pointflow.ops.fused.norms import SharingNorm, as_tensor, wide


def synchronise_norms(model: nn.Module) -> None:
    """Turns each BatchNorm into a `SyncedNorm`, in place, with its tensors and their names."""
    for name, module in model.named_modules():
        if type(module) in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d):
            if module.bias is None or not module.track_running_stats:
                raise wrong_setting(
                    "train.sync_norm",
                    f"the BatchNorm `{name}` needs `affine` and `track_running_stats`. "
                    "Turn both on in the model, or this setting off.",
                )
            module.__class__ = SyncedNorm


class SyncedNorm(SharingNorm):
    """In training, all workers must run the same norms in the same order, on any number of rows."""

    def forward(self, inputs: Tensor) -> Tensor:
        """(N, C, ...) -> (N, C, ...)."""
        if not self.training:
            return super().forward(inputs)
        axes = [0, *range(2, inputs.dim())]
        values, rows = wide(inputs), inputs.numel() // self.num_features
        # Squares are taken about this worker's mean, and moved to a shared origin in float64.
        origin = values.detach().sum(axes, keepdim=True) / max(rows, 1)
        values, pivot = values - origin, origin.flatten().double()
        drift, squares = (each.sum(axes).double() / max(rows, 1) for each in (values, values**2))
        moments = torch.stack([pivot + drift, squares - drift**2])
        centre, scale, shift = as_tensor(self, moments, None, pivot.new_full((), rows))
        shift = shift + (pivot - centre) * scale
        shift, scale = (each.to(values.dtype).view_as(origin) for each in (shift, scale))
        return torch.addcmul(shift, values, scale).to(inputs.dtype)

    def shared(self, moments: Tensor, total: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = moments.double()
        powers = torch.stack([torch.ones_like(mean), mean, variance.addcmul(mean, mean)])
        total, sums, squares = _TeamSum.apply(total * powers)
        mean = sums / total
        variance = (squares / total - mean**2).clamp(min=0)
        return torch.stack([mean, variance]).to(moments.dtype), total

    def _check_input_dim(self, inputs: Tensor) -> None:
        """Any number of dimensions will do."""


class _TeamSum(torch.autograd.Function):
    """Every worker's loss depends on the sum, so the gradients are summed too."""

    @staticmethod
    def forward(ctx: Any, own: Tensor) -> Tensor:
        total = own.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        return _TeamSum.apply(gradient)
