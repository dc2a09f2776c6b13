"""The encoder's stages, the decoder and the head."""

from itertools import count, pairwise
from typing import Any

import torch
from torch import Tensor, nn

from pointflow import ops
from pointflow.config.stratified import FORMS, StratifiedSettings
from pointflow.data.clouds import Clouds
from pointflow.models.layers import MLP, require_features
from pointflow.models.levels import Level
from pointflow.models.stratified.blocks import INITIAL_SPREAD, Block
from pointflow.models.stratified.embeddings import EMBEDDINGS
from pointflow.models.stratified.geometry import Grid, grids, pyramid
from pointflow.ops import fused


class Down(nn.Module):
    """The maximum over each kept point's nearest neighbours."""

    def __init__(self, inputs: int, width: int, k: int) -> None:
        super().__init__()
        self.k = k
        self.layers = nn.Sequential(nn.LayerNorm(inputs), nn.Linear(inputs, width, bias=False))

    def forward(self, features: Tensor, fine: Level, coarse: Level) -> Tensor:
        """(N, C_in) on `fine` -> (M, C_out) on `coarse`."""
        indices, _ = ops.knn(fine.xyz, self.k, coarse.xyz, fine.offsets, coarse.offsets)
        return fused.max_rows(self.layers(features), indices)


class Up(nn.Module):
    def __init__(self, width: int, coarse_width: int) -> None:
        super().__init__()
        self.skip = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.coarse = nn.Sequential(nn.LayerNorm(coarse_width), nn.Linear(coarse_width, width))

    def forward(self, skip: Tensor, features: Tensor, fine: Level, coarse: Level) -> Tensor:
        """(N, C) on `fine` and (M, C_coarse) on `coarse` -> (N, C)."""
        return self.skip(skip) + coarse.interpolate(self.coarse(features), fine)


class Stage(nn.Module):
    def __init__(self, blocks: list[Block]) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)

    def forward(self, features: Tensor, grids: list[Grid], *whose: Tensor) -> Tensor:
        """The blocks take the grids in turn. `whose` are the clouds' seeds and offsets."""
        for number, block in enumerate(self.blocks):
            features = block(features, grids[number % len(grids)], *whose)
        return features


class StratifiedTransformer(nn.Module):
    def __init__(self, classes: int, features: int, voxel: float, **options: Any) -> None:
        super().__init__()
        require_features(features)
        self.settings = settings = StratifiedSettings(**options)
        form, widths = FORMS[settings.form], settings.widths
        self.scale = form.voxel / voxel
        self.embedding = EMBEDDINGS[settings.embedding](features, widths[0], form)
        self.stages = nn.ModuleList()
        numbers = count(form.skipped_blocks)
        last = max(1, form.skipped_blocks + sum(settings.depths) - 1)
        for width, depth, heads in zip(widths, settings.depths, settings.heads, strict=True):
            own = [next(numbers) for _ in range(depth)]
            blocks = [Block(width, heads, settings, settings.drop_path * n / last, n) for n in own]
            self.stages.append(Stage(blocks))
        self.downs = nn.ModuleList(Down(*pair, settings.neighbours) for pair in pairwise(widths))
        self.ups = nn.ModuleList(Up(*pair) for pair in pairwise(widths))
        self.head = nn.Sequential(MLP(widths[0], widths[:1]), nn.Linear(widths[0], classes))
        self.apply(_initialise)

    def forward(self, clouds: Clouds) -> Tensor:
        """(N, classes) logits."""
        # At the published voxel size, the authors' lengths in metres hold for data of any scale.
        levels, sparse = pyramid(Level(clouds.xyz * self.scale, clouds.offsets), self.settings)
        features, skips = self.embedding(clouds.features, levels[0]), []
        for number, (stage, level) in enumerate(zip(self.stages, levels, strict=True)):
            if number:
                features = self.downs[number - 1](features, levels[number - 1], level)
            own_grids = grids(level, sparse[number], number, self.settings)
            features = stage(features, own_grids, clouds.seeds, level.offsets)
            skips.append(features)
        for number in reversed(range(len(self.ups))):
            features = self.ups[number](skips[number], features, *levels[number : number + 2])
        return self.head(features)


@torch.no_grad()
def _initialise(layer: nn.Module) -> None:
    if isinstance(layer, nn.Linear):
        nn.init.trunc_normal_(layer.weight, std=INITIAL_SPREAD)
        if layer.bias is not None:
            layer.bias.zero_()
