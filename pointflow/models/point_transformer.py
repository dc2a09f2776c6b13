"""Point Transformer (Zhao, Jiang, Jia, Torr and Koltun, ICCV 2021)."""

from typing import Any

import torch
from torch import Tensor, nn

from pointflow.config.models import PointTransformerSettings
from pointflow.data.clouds import Clouds
from pointflow.models.layers import MLP, ClassifierHead, pool
from pointflow.models.levels import Level, Neighbours
from pointflow.ops import fused


class VectorAttention(nn.Module):
    """Weighs each neighbour by a vector, whose every entry serves `share` channels."""

    def __init__(self, width: int, share: int) -> None:
        super().__init__()
        groups = width // share
        self.share = share
        self.query, self.key, self.value = (nn.Linear(width, width) for _ in range(3))
        self.position = nn.Sequential(MLP(3, [3]), nn.Linear(3, width))
        self.score = nn.Sequential(
            nn.BatchNorm1d(width),
            nn.ReLU(inplace=True),
            MLP(width, [groups]),
            nn.Linear(groups, groups),
        )

    def forward(self, features: Tensor, neighbours: Neighbours) -> Tensor:
        """(N, C) -> (N, C)."""
        queries, keys, values = self.query(features), self.key(features), self.value(features)
        if fused.suits(values, self.position, self.score):
            pairs = neighbours.counts, neighbours.indices, neighbours.relative
            return fused.vector_attention(self.position, self.score, queries, keys, values, *pairs)
        position = neighbours.each(self.position, neighbours.relative, fill=0.0)
        relation = neighbours.gather(keys) - queries[:, None] + position
        weights = neighbours.each(self.score, relation, fill=-torch.inf).softmax(dim=1)
        values = neighbours.gather(values) + position
        return (values.unflatten(2, (self.share, -1)) * weights[:, :, None]).sum(dim=1).flatten(1)


class Block(nn.Module):
    def __init__(self, width: int, share: int) -> None:
        super().__init__()
        self.before = MLP(width, [width], bias=False)
        self.attention = VectorAttention(width, share)
        self.after = nn.Sequential(
            nn.BatchNorm1d(width),
            nn.ReLU(inplace=True),
            nn.Linear(width, width, bias=False),
            nn.BatchNorm1d(width),
        )

    def forward(self, features: Tensor, neighbours: Neighbours) -> Tensor:
        """(N, C) -> (N, C)."""
        return (features + self.after(self.attention(self.before(features), neighbours))).relu()


class TransitionDown(nn.Module):
    """Keeps one point in `stride`, and pools its k nearest into it."""

    def __init__(self, inputs: int, width: int, k: int, stride: int) -> None:
        super().__init__()
        self.k, self.stride = k, stride
        self.layers = MLP(inputs if stride == 1 else 3 + inputs, [width], bias=False)

    def forward(self, features: Tensor, fine: Level) -> tuple[Tensor, Level]:
        """(N, C_in) on `fine` -> (M, C_out), and the level of those M points."""
        if self.stride == 1:
            return self.layers(features), fine
        coarse = fine.sample((fine.sizes // self.stride).clamp(min=1))
        return fine.nearest(self.k, coarse).max_pool(self.layers, features), coarse


class Stage(nn.Module):
    def __init__(self, down: TransitionDown, blocks: list[Block]) -> None:
        super().__init__()
        self.down = down
        self.blocks = nn.ModuleList(blocks)

    def forward(self, features: Tensor, level: Level) -> tuple[Tensor, Level]:
        features, level = self.down(features, level)
        if self.blocks:
            neighbours = level.nearest(self.down.k, level)
            for block in self.blocks:
                features = block(features, neighbours)
        return features, level


class PointTransformer(nn.Module):
    def __init__(self, classes: int, features: int = 0, **options: Any) -> None:
        super().__init__()
        settings = PointTransformerSettings(**options)
        self.stages = nn.ModuleList()
        inputs, stride = 3 + features, 1
        for width, depth, k in zip(
            settings.widths, settings.depths, settings.neighbours, strict=True
        ):
            blocks = [Block(width, settings.share) for _ in range(depth)]
            self.stages.append(Stage(TransitionDown(inputs, width, k, stride), blocks))
            inputs, stride = width, settings.stride
        self.head = ClassifierHead(inputs, classes, settings)

    def forward(self, clouds: Clouds) -> Tensor:
        features = torch.cat([clouds.xyz, clouds.features], dim=1)
        level = Level(clouds.xyz, clouds.offsets)
        for stage in self.stages:
            features, level = stage(features, level)
        return self.head(pool(features, level.offsets, "mean"), clouds.seeds)
