"""Point Transformer (Zhao, Jiang, Jia, Torr and Koltun, ICCV 2021)."""

from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from pointflow.config.models import PointTransformerSegmenterSettings, PointTransformerSettings
from pointflow.data.clouds import Clouds
from pointflow.models.layers import (
    MLP,
    ClassifierHead,
    JoiningMLP,
    SegmenterHead,
    pool,
    require_features,
    to_points,
    tolerating_one_row,
)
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
        with tolerating_one_row(self, len(features)):
            change = self.after(self.attention(self.before(features), neighbours))
        return (features + change).relu_()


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


class TransitionUp(nn.Module):
    """Adds a coarser level's features, interpolated, to the encoder's on this level."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.skip, self.coarse = MLP(width, [width]), MLP(inputs, [width])

    def forward(self, skip: Tensor, fine: Level, features: Tensor, coarse: Level) -> Tensor:
        """(N, C) on `fine` and (M, C_in) on `coarse` -> (N, C)."""
        return self.skip(skip) + coarse.interpolate(self.coarse(features), fine)


class CloudContext(nn.Module):
    """Joins each point with its cloud's mean, where there is no coarser level to come up from."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.cloud = nn.Sequential(nn.Linear(width, width), nn.ReLU(inplace=True))
        self.points = JoiningMLP(width, width, [width])

    def forward(self, features: Tensor, level: Level) -> Tensor:
        """(N, C) -> (N, C)."""
        context = self.cloud(pool(features, level.offsets, "mean"))
        return self.points(features, context, partial(to_points, offsets=level.offsets))


class Blocks(nn.ModuleList):
    def __init__(self, depth: int, width: int, share: int, k: int) -> None:
        super().__init__(Block(width, share) for _ in range(depth))
        self.k = k

    def forward(self, features: Tensor, level: Level) -> Tensor:
        for block in self:
            features = block(features, level.own_nearest(self.k))
        return features


class Stage(nn.Module):
    def __init__(self, down: TransitionDown, blocks: Blocks) -> None:
        super().__init__()
        self.down, self.blocks = down, blocks

    def forward(self, features: Tensor, level: Level) -> tuple[Tensor, Level]:
        features, level = self.down(features, level)
        return self.blocks(features, level), level


def _encoder(inputs: int, settings: PointTransformerSettings) -> nn.ModuleList:
    stages, stride = nn.ModuleList(), 1
    for width, depth, k in zip(settings.widths, settings.depths, settings.neighbours, strict=True):
        blocks = Blocks(depth, width, settings.share, k)
        stages.append(Stage(TransitionDown(inputs, width, k, stride), blocks))
        inputs, stride = width, settings.stride
    return stages


class PointTransformer(nn.Module):
    def __init__(self, classes: int, features: int = 0, **options: Any) -> None:
        super().__init__()
        settings = PointTransformerSettings(**options)
        self.stages = _encoder(3 + features, settings)
        self.head = ClassifierHead(settings.widths[-1], classes, settings)

    def forward(self, clouds: Clouds) -> Tensor:
        features = torch.cat([clouds.xyz, clouds.features], dim=1)
        level = Level(clouds.xyz, clouds.offsets)
        for stage in self.stages:
            features, level = stage(features, level)
        return self.head(pool(features, level.offsets, "mean"), clouds.seeds)


class PointTransformerSegmenter(nn.Module):
    def __init__(self, classes: int, features: int, voxel: float, **options: Any) -> None:
        super().__init__()
        require_features(features)
        settings = PointTransformerSegmenterSettings(**options)
        self.voxel, widths = voxel, settings.widths
        self.stages = _encoder(features, settings)
        self.context = CloudContext(widths[-1])
        # Both lists run from fine to coarse, as the stages do.
        self.ups = nn.ModuleList(TransitionUp(coarse, fine) for fine, coarse in pairwise(widths))
        self.decoder = nn.ModuleList(
            Blocks(depth, width, settings.share, k)
            for depth, width, k in zip(
                settings.decoder_depths, widths, settings.neighbours, strict=True
            )
        )
        self.head = SegmenterHead(widths[0], classes, settings)

    def forward(self, clouds: Clouds) -> Tensor:
        features, level = clouds.features, Level.at_paper_scale(clouds, self.voxel)
        skips = []
        for stage in self.stages:
            features, level = stage(features, level)
            skips.append((features, level))
        features = self.decoder[-1](self.context(features, level), level)
        for index in reversed(range(len(self.ups))):
            skip, fine = skips[index]
            features = self.decoder[index](self.ups[index](skip, fine, features, level), fine)
            level = fine
        return self.head(features, clouds.seeds, clouds.offsets)
