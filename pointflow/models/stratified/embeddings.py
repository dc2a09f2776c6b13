"""The first layer, and its alternatives in the paper's ablation. Each maps (N, C_in) to (N, C)."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from pointflow import ops
from pointflow.config.stratified import Form
from pointflow.models import point_transformer
from pointflow.models.layers import MLP, tolerating_one_row
from pointflow.models.levels import Level, Neighbours
from pointflow.models.stratified.kpconv import KPConv

BALL_RADIUS = 2.5  # voxels
BALL_SIZE = 34


def _ball(level: Level, voxel: float) -> tuple[Tensor, Tensor]:
    """The points in units of voxels, and each one's neighbours."""
    points = level.xyz * (1 / voxel)
    return points, ops.knn(points, BALL_SIZE, offsets=level.offsets, radius=BALL_RADIUS)[0]


def _activation(width: int) -> nn.Module:
    return nn.Sequential(nn.BatchNorm1d(width, momentum=0.02), nn.LeakyReLU(0.2, inplace=True))


class Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        narrow = max(1, width // 4)
        self.before = nn.Sequential(nn.Linear(width, narrow, bias=False), _activation(narrow))
        self.convolution = KPConv(narrow, narrow)
        self.after = nn.Sequential(nn.Linear(narrow, width, bias=False), _activation(width))
        # The published size includes the scale and shift of a BatchNorm that is never applied.
        self.unused = nn.Parameter(torch.zeros(2, width))

    def forward(self, features: Tensor, *ball: Tensor) -> Tensor:
        features = features + self.after(self.convolution(self.before(features), *ball))
        # Their gradient is zero rather than missing, as DDP expects.
        return features.add(self.unused.sum(), alpha=0)


class KPConvEmbedding(nn.Module):
    def __init__(self, inputs: int, width: int, form: Form) -> None:
        super().__init__()
        self.voxel = form.voxel
        self.convolution = KPConv(inputs, width)
        self.activation = _activation(width)
        self.residual = Residual(width) if form.residual else None

    def forward(self, features: Tensor, level: Level) -> Tensor:
        ball = _ball(level, self.voxel)
        with tolerating_one_row(self, len(features)):
            features = self.activation(self.convolution(features, *ball))
            return features if self.residual is None else self.residual(features, *ball)


class LinearEmbedding(nn.Module):
    def __init__(self, inputs: int, width: int, form: Form) -> None:
        super().__init__()
        self.layers = MLP(inputs, [width], bias=False)

    def forward(self, features: Tensor, level: Level) -> Tensor:
        return self.layers(features)


class PoolingEmbedding(nn.Module):
    """Pools a layer of [relative position, features] over the ball that KPConv would see."""

    def __init__(self, inputs: int, width: int, form: Form, average: bool) -> None:
        super().__init__()
        self.voxel, self.average = form.voxel, average
        self.layers = MLP(3 + inputs, [width], bias=False)

    def forward(self, features: Tensor, level: Level) -> Tensor:
        points, indices = _ball(level, self.voxel)
        counts = (indices >= 0).float()
        relative = (ops.group(points, indices) - points[:, None]) * counts[..., None]
        ball = Neighbours(indices, relative, counts, padded=True)
        if not self.average:
            return ball.max_pool(self.layers, features)
        pairs = ball.each(self.layers, torch.cat([relative, ball.gather(features)], dim=2), 0.0)
        return pairs.sum(dim=1) / counts.sum(dim=1, keepdim=True)


class PointTransformerEmbedding(LinearEmbedding):
    NEIGHBOURS = 16

    def __init__(self, inputs: int, width: int, form: Form) -> None:
        super().__init__(inputs, width, form)
        self.block = point_transformer.Block(width, share=math.gcd(width, 8))

    def forward(self, features: Tensor, level: Level) -> Tensor:
        with tolerating_one_row(self, len(features)):
            return self.block(self.layers(features), level.own_nearest(self.NEIGHBOURS))


EMBEDDINGS: dict[str, Callable[[int, int, Form], nn.Module]] = {
    "kpconv": KPConvEmbedding,
    "linear": LinearEmbedding,
    "max": partial(PoolingEmbedding, average=False),
    "average": partial(PoolingEmbedding, average=True),
    "point_transformer": PointTransformerEmbedding,
}
