"""A timm network as the source of feature maps, frozen as the paper freezes it."""

from itertools import pairwise
from typing import Any, Self

import torch
from timm.models import FeatureListNet
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn

from pointflow.config.deformable_detr import Architecture
from pointflow.models.backbones import feature_maps, imagenet_weights
from pointflow.models.deformable_detr.dense import convolve

# In these, a BatchNorm that is declared right after a convolution also runs right after it.
_RUN_IN_ORDER = (nn.Sequential, FeatureListNet, BasicBlock, Bottleneck)
_FIRST_STAGE_STRIDE = 4


class Backbone(nn.Module):
    def __init__(self, settings: Architecture) -> None:
        super().__init__()
        self.settings = settings
        self.body = feature_maps(**self._choice)
        self.channels: list[int] = self.body.feature_info.channels()
        if settings.pretrained:
            _freeze_first_stage(self.body)
            _freeze_norms(self.body)
        self.train()

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """(B, 3, H, W) -> a (B, C, h, w) map of each of the last stages, finest first."""
        maps = self.body(pixels.contiguous(memory_format=torch.channels_last))
        if getattr(self.body, "output_fmt", None) == "NHWC":
            return [each.permute(0, 3, 1, 2) for each in maps]
        return maps

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for module in self.modules() if self.settings.pretrained else ():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()
        return self

    def load_pretrained(self) -> None:
        self.body.load_state_dict(imagenet_weights(**self._choice))

    @property
    def _choice(self) -> dict[str, Any]:
        settings = self.settings
        dilated = {"output_stride": 16} if settings.dilation else {}
        stages = tuple(range(-settings.backbone_levels, 0))
        return {"name": settings.backbone, "section": "model", "out_indices": stages, **dilated}


def _freeze_first_stage(body: Any) -> None:
    """Freezes all that is declared up to the last map with a stride of 4, if there is one."""
    early = [each for each in body.feature_info.info if each["reduction"] <= _FIRST_STAGE_STRIDE]
    if not early:
        return
    # timm may have flattened `stages.0` to `stages_0`, or wrapped the network as `model`.
    last, modules = early[-1]["module"].replace(".", "_"), list(body.named_modules())
    for index, (name, module) in enumerate(modules):
        if name.removeprefix("model.").replace(".", "_") == last:
            module.requires_grad_(False)
            for _, earlier in modules[:index]:
                for parameter in earlier.parameters(recurse=False):
                    parameter.requires_grad_(False)


def _freeze_norms(body: nn.Module) -> None:
    """Works in place, so that the weights keep timm's names whether frozen or not."""
    for module in body.modules():
        if isinstance(module, nn.BatchNorm2d):
            for name, parameter in list(module.named_parameters(recurse=False)):
                delattr(module, name)
                module.register_buffer(name, parameter.detach())
    for parent in [each for each in body.modules() if type(each) in _RUN_IN_ORDER]:
        for first, second in pairwise(parent.children()):
            plain = type(first) is nn.Conv2d and type(second) is nn.BatchNorm2d
            if plain and first.bias is None and first.padding_mode == "zeros":
                first.__class__, second.__class__ = _FoldingConvolution, FoldedNorm
                vars(first)["norm"] = second  # unregistered, or its tensors would have two names


class FoldedNorm(nn.BatchNorm2d):
    """A frozen norm that the convolution before it has applied already."""

    def forward(self, maps: Tensor) -> Tensor:
        return maps


class _FoldingConvolution(nn.Conv2d):
    """Scales its weights by the frozen norm that follows, which spares two passes over the maps."""

    norm: Any

    def forward(self, maps: Tensor) -> Tensor:
        norm = self.norm
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        weight, bias = (
            self.weight * scale[:, None, None, None],
            norm.bias - norm.running_mean * scale,
        )
        geometry = {"stride": self.stride, "padding": self.padding, "dilation": self.dilation}
        return convolve(maps, weight, bias, groups=self.groups, **geometry)
