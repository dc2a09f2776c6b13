"""PointNet++ (Qi, Yi, Su and Guibas, NeurIPS 2017), with single- or multi-scale grouping."""

from typing import Any

import torch
from torch import Tensor, nn

from pointflow.config.models import Abstraction, PointNet2Settings
from pointflow.data.clouds import Clouds
from pointflow.models.layers import MLP, ClassifierHead, max_over_clouds
from pointflow.models.levels import Level


class SetAbstraction(nn.Module):
    """Summarises a ball around each centre, at one radius or several."""

    def __init__(self, inputs: int, settings: Abstraction) -> None:
        super().__init__()
        self.settings = settings
        self.scales = nn.ModuleList(MLP(3 + inputs, scale.widths) for scale in settings.scales)
        self.width = sum(scale.widths[-1] for scale in settings.scales)

    def forward(self, features: Tensor, fine: Level) -> tuple[Tensor, Level]:
        """(N, C_in) on `fine` -> (M, C_out), and the level of the M centres."""
        coarse = fine.sample(fine.sizes.clamp(max=self.settings.centres))
        summaries = [
            fine.within(scale.radius, scale.neighbours, coarse).max_pool(layers, features)
            for scale, layers in zip(self.settings.scales, self.scales, strict=True)
        ]
        return torch.cat(summaries, dim=1), coarse


class PointNet2(nn.Module):
    def __init__(self, classes: int, features: int = 0, **options: Any) -> None:
        super().__init__()
        settings = PointNet2Settings(**options)
        self.levels = nn.ModuleList()
        for level in settings.levels:
            abstraction = SetAbstraction(features, level)
            self.levels.append(abstraction)
            features = abstraction.width
        self.cloud = MLP(3 + features, settings.global_widths)
        self.head = ClassifierHead(settings.global_widths[-1], classes, settings)

    def forward(self, clouds: Clouds) -> Tensor:
        features, level = clouds.features, Level(clouds.xyz, clouds.offsets)
        for abstraction in self.levels:
            features, level = abstraction(features, level)
        features = torch.cat([level.xyz, features], dim=1)
        return self.head(max_over_clouds(self.cloud, features, level.offsets), clouds.seeds)
