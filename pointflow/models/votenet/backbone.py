"""The PointNet++ that turns a cloud into seed points."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor, nn

from pointflow.config.votenet import Balls, VoteNetSettings
from pointflow.models.layers import MLP, JoiningMLP
from pointflow.models.levels import Level


class BallPooling(nn.Module):
    """Set abstraction, with positions measured in radii."""

    def __init__(self, inputs: int, settings: Balls) -> None:
        super().__init__()
        self.settings = settings
        self.layers = kaiming(MLP(3 + inputs, settings.widths, bias=False))

    def counts(self, level: Level) -> Tensor:
        return level.sizes.clamp(max=self.settings.centres)

    def forward(self, features: Tensor, fine: Level, centres: Level) -> Tensor:
        """(N, C_in) on `fine` -> (M, C_out) on `centres`."""
        radius = self.settings.radius
        balls = fine.within(radius, self.settings.neighbours, centres)
        return replace(balls, relative=balls.relative / radius).max_pool(self.layers, features)


class Backbone(nn.Module):
    def __init__(self, inputs: int, settings: VoteNetSettings) -> None:
        super().__init__()
        widths = [inputs, *(level.widths[-1] for level in settings.levels)]
        self.levels = nn.ModuleList(map(BallPooling, widths, settings.levels))
        self.width = widths.pop()
        self.decoder = nn.ModuleList()
        for layers in settings.decoder:
            self.decoder.append(kaiming(JoiningMLP(widths.pop(), self.width, layers, bias=False)))
            self.width = layers[-1]

    def forward(self, features: Tensor, level: Level) -> tuple[Tensor, Level, Tensor]:
        """The seeds' features, their level, and their rows of the input."""
        rows, skips = torch.arange(len(features), device=features.device), []
        for pooling in self.levels:
            counts = pooling.counts(level)  # type: ignore[operator]
            picks = level.farthest(counts)
            fine, level, rows = level, level.keep(picks, counts), rows[picks]
            features = pooling(features, fine, level)
            skips.append((features, level, rows))
        for layers, (skip, fine, fine_rows) in zip(
            self.decoder, reversed(skips[:-1]), strict=False
        ):
            features = layers(skip, features, partial(level.interpolate, fine=fine))
            level, rows = fine, fine_rows
        return features, level, rows


def kaiming(layers: nn.Module) -> nn.Module:
    for layer in layers.modules():
        if isinstance(layer, nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
    return layers
