"""PointNet++ (Qi, Yi, Su and Guibas, NeurIPS 2017), with single- or multi-scale grouping."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pointflow.config.models import (
    PAPER_VOXEL,
    Abstraction,
    PointNet2SegmenterSettings,
    PointNet2Settings,
)
from pointflow.data.clouds import Clouds
from pointflow.models.layers import MLP, ClassifierHead, JoiningMLP, SegmenterHead, max_over_clouds
from pointflow.models.levels import Level


class SetAbstraction(nn.Module):
    """Summarises a ball around each centre, at one radius or several.

    At most one point in `stride` is a centre. `zoom` turns the radii into the level's units.
    """

    def __init__(
        self, inputs: int, settings: Abstraction, stride: int = 1, zoom: float = 1
    ) -> None:
        super().__init__()
        self.settings, self.stride, self.zoom = settings, stride, zoom
        self.scales = nn.ModuleList(MLP(3 + inputs, scale.widths) for scale in settings.scales)
        self.width = sum(scale.widths[-1] for scale in settings.scales)

    def forward(self, features: Tensor, fine: Level) -> tuple[Tensor, Level]:
        """(N, C_in) on `fine` -> (M, C_out), and the level of the M centres."""
        coarse = fine.sample((fine.sizes // self.stride).clamp(1, self.settings.centres))
        summaries = [
            fine.within(scale.radius * self.zoom, scale.neighbours, coarse).max_pool(
                layers, features
            )
            for scale, layers in zip(self.settings.scales, self.scales, strict=True)
        ]
        return torch.cat(summaries, dim=1), coarse


def _encoder(
    inputs: int, levels: list[Abstraction], stride: int = 1, zoom: float = 1
) -> tuple[nn.ModuleList, list[int]]:
    """The set abstractions, and the width of the input and of each level."""
    abstractions, widths = nn.ModuleList(), [inputs]
    for level in levels:
        abstraction = SetAbstraction(widths[-1], level, stride, zoom)
        abstractions.append(abstraction)
        widths.append(abstraction.width)
    return abstractions, widths


class PointNet2(nn.Module):
    def __init__(self, classes: int, features: int = 0, **options: Any) -> None:
        super().__init__()
        settings = PointNet2Settings(**options)
        self.levels, widths = _encoder(features, settings.levels)
        self.cloud = MLP(3 + widths[-1], settings.global_widths)
        self.head = ClassifierHead(settings.global_widths[-1], classes, settings)

    def forward(self, clouds: Clouds) -> Tensor:
        features, level = clouds.features, Level(clouds.xyz, clouds.offsets)
        for abstraction in self.levels:
            features, level = abstraction(features, level)
        features = torch.cat([level.xyz, features], dim=1)
        return self.head(max_over_clouds(self.cloud, features, level.offsets), clouds.seeds)


class PointNet2Segmenter(nn.Module):
    def __init__(self, classes: int, features: int, voxel: float, **options: Any) -> None:
        super().__init__()
        settings = PointNet2SegmenterSettings(**options)
        self.voxel, self.skipped = voxel, features if settings.input_skip else 0
        stride = 1 if settings.levels else settings.stride
        self.levels, widths = _encoder(
            features, settings.abstractions(voxel), stride, PAPER_VOXEL / voxel
        )
        *skips, width = self.skipped, *widths[1:]
        self.decoder = nn.ModuleList()
        for skip, layers in zip(reversed(skips), settings.decoder, strict=True):
            self.decoder.append(JoiningMLP(skip, width, layers))
            width = layers[-1]
        self.head = SegmenterHead(width, classes, settings)

    def forward(self, clouds: Clouds) -> Tensor:
        features, level = clouds.features, Level.at_paper_scale(clouds, self.voxel)
        skips = [(features[:, : self.skipped], level)]
        for abstraction in self.levels:
            features, level = abstraction(features, level)
            skips.append((features, level))
        for layers, (skip, fine) in zip(self.decoder, reversed(skips[:-1]), strict=True):
            features = layers(skip, features, partial(level.interpolate, fine=fine, power=2))
            level = fine
        return self.head(features, clouds.seeds, clouds.offsets)
