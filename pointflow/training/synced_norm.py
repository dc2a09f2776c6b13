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
        if synced := _SYNCED.get(f"{type(module).__module__}.{type(module).__name__}"):
            if module.bias is None or not module.track_running_stats:
                raise wrong_setting(
                    "train.sync_norm",
                    f"the BatchNorm `{name}` needs `affine` and `track_running_stats`. "
                    "Turn both on in the model, or this setting off.",
                )
            module.__class__ = synced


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
        return _TeamMoments.apply(moments, total)

    def _check_input_dim(self, inputs: Tensor) -> None:
        """Any number of dimensions will do."""


class SyncedNormAct(SyncedNorm):
    """Many of timm's backbones keep a dropout and an activation inside their BatchNorm."""

    drop: nn.Module
    act: nn.Module

    def forward(self, inputs: Tensor) -> Tensor:
        return self.act(self.drop(super().forward(inputs)))


# By name, which spares importing timm.
_SYNCED = {
    **{f"torch.nn.modules.batchnorm.BatchNorm{axes}d": SyncedNorm for axes in (1, 2, 3)},
    "timm.layers.norm_act.BatchNormAct2d": SyncedNormAct,
}


class _TeamMoments(torch.autograd.Function):
    """Every worker's loss depends on the team's moments, so their gradients are summed."""

    @staticmethod
    def forward(ctx: Any, own: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = own.double()
        sums = rows * torch.stack([torch.ones_like(mean), mean, variance.addcmul(mean, mean)])
        dist.all_reduce(sums)
        total, shared = sums[0, 0], sums[1:] / sums[0]
        shared[1].sub_(shared[0] ** 2).clamp_(min=0)
        ctx.save_for_backward(rows / total, mean - shared[0])
        ctx.mark_non_differentiable(total)
        return shared.to(own.dtype), total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor, _: Tensor) -> tuple[Tensor, None]:
        share, gap = ctx.saved_tensors
        summed = gradient.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(summed)
        summed[0].addcmul_(gap, summed[1], value=2)  # a worker's mean moves the variance too
        return summed.mul_(share), None
