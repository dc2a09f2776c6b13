"""The transformer block, and a stage of them."""

from collections.abc import Iterator
from itertools import cycle

import torch
from torch import Tensor, nn

from pointflow import ops
from pointflow.config.point_transformer_v3 import EncoderSettings
from pointflow.models.layers import PointDropout
from pointflow.models.point_transformer_v3.attention import find_attention
from pointflow.models.point_transformer_v3.patches import Patches
from pointflow.models.point_transformer_v3.voxels import Voxels

_FIRST_STREAM = 2**16  # of DropPath. The head's dropouts count from 0.


class SubmanifoldConv(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, bias: bool = True) -> None:
        super().__init__()
        bound = (size**3 * inputs) ** -0.5  # as torch starts its own convolutions
        self.weight = nn.Parameter(torch.empty(size**3, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound)) if bias else None

    def forward(self, features: Tensor, neighbours: Tensor) -> Tensor:
        """(N, C_in) -> (N, C_out)."""
        sums = ops.submanifold_conv(features, self.weight, neighbours)
        return sums if self.bias is None else sums.add_(self.bias)


class Block(nn.Module):
    def __init__(
        self, width: int, settings: EncoderSettings, number: int, drop_path: float
    ) -> None:
        super().__init__()
        hidden = settings.expansion * width
        self.convolution = SubmanifoldConv(width, width, 3)  # with the next, the paper's xCPE
        self.position = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))
        self.norm = nn.LayerNorm(width)
        attention = find_attention(settings.attention)
        self.attention = attention(width=width, heads=width // settings.head_size)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width)
        )
        stream = _FIRST_STREAM + 2 * number
        self.drop_attention = PointDropout(drop_path, stream, whole_rows=True)
        self.drop_feed_forward = PointDropout(drop_path, stream + 1, whole_rows=True)

    def forward(self, features: Tensor, voxels: Voxels, patches: Patches, seeds: Tensor) -> Tensor:
        """(N, C) -> (N, C)."""
        whose = seeds, voxels.offsets
        features = features + self.position(self.convolution(features, voxels.neighbours))
        attended = patches.each(self.attention, self.norm(features))
        features = features + self.drop_attention(attended, *whose)
        return features + self.drop_feed_forward(self.feed_forward(features), *whose)


class Stage(nn.Module):
    def __init__(
        self, width: int, depth: int, settings: EncoderSettings, ramp: Iterator[tuple[int, float]]
    ) -> None:
        """`ramp` gives each block its number and its DropPath."""
        super().__init__()
        self.blocks = nn.ModuleList(Block(width, settings, *next(ramp)) for _ in range(depth))

    def forward(
        self, features: Tensor, voxels: Voxels, curves: list[Patches], seeds: Tensor
    ) -> Tensor:
        """(N, C) -> (N, C). The blocks take the curves in turn."""
        for block, patches in zip(self.blocks, cycle(curves)):
            features = block(features, voxels, patches, seeds)
        return features
