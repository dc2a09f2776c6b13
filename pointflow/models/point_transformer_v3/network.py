"""The encoder, the decoder, and the two networks that are made of them."""

from collections.abc import Sequence
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pointflow import ops
from pointflow.config.models import PointTransformerV3SegmenterSettings, PointTransformerV3Settings
from pointflow.config.point_transformer_v3 import DecoderSettings, EncoderSettings
from pointflow.data.clouds import Clouds
from pointflow.models.layers import (
    ClassifierHead,
    SegmenterHead,
    pool,
    require_features,
    tolerating_one_row,
)
from pointflow.models.point_transformer_v3.blocks import Stage, SubmanifoldConv
from pointflow.models.point_transformer_v3.patches import Patches, find_patches
from pointflow.models.point_transformer_v3.voxels import Voxels, voxelise
from pointflow.ops import fused

STEM_SIZE = 5


class Encoded(NamedTuple):
    """One stage's output, and the geometry that the decoder shares with it."""

    features: Tensor
    voxels: Voxels
    curves: list[Patches]
    homes: Tensor  # the voxel here of each finer voxel, or at the first stage of each point


class NormAndGelu(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(nn.BatchNorm1d(width, eps=1e-3), nn.GELU())

    def forward(self, rows: Tensor) -> Tensor:
        with tolerating_one_row(self, len(rows)):
            return super().forward(rows)


class GridPooling(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.linear, self.activation = nn.Linear(inputs, width), NormAndGelu(width)

    def forward(self, features: Tensor, children: Tensor) -> Tensor:
        """(N, C_in) -> (M, C_out)."""
        return self.activation(fused.max_rows(self.linear(features), children))


class Unpooling(nn.Module):
    def __init__(self, skip_width: int, coarse_width: int, width: int) -> None:
        super().__init__()
        self.skip = nn.Sequential(nn.Linear(skip_width, width), NormAndGelu(width))
        self.coarse = nn.Sequential(nn.Linear(coarse_width, width), NormAndGelu(width))

    def forward(self, skip: Tensor, coarse: Tensor, parents: Tensor) -> Tensor:
        """(N, C_skip) and (M, C_coarse) -> (N, C)."""
        return self.skip(skip) + ops.group(self.coarse(coarse), parents).squeeze(1)


class Encoder(nn.Module):
    def __init__(
        self,
        inputs: int,
        voxel: float,
        settings: EncoderSettings,
        decoder_depths: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.voxel, self.settings = voxel, settings
        widths, depths = settings.widths, settings.depths
        self.curves_in_use = [*map(max, zip_longest(depths, decoder_depths, fillvalue=0))]
        self.stem = SubmanifoldConv(inputs, widths[0], STEM_SIZE, bias=False)
        self.activation = NormAndGelu(widths[0])
        self.poolings = nn.ModuleList(GridPooling(*pair) for pair in pairwise(widths))
        ramp = enumerate(torch.linspace(0, settings.drop_path, sum(depths)).tolist())
        self.stages = nn.ModuleList(
            Stage(width, depth, settings, ramp) for width, depth in zip(widths, depths, strict=True)
        )

    def forward(self, clouds: Clouds, features: Tensor) -> list[Encoded]:
        """(N, C_in) for the clouds' points -> each stage, from fine to coarse."""
        voxels, features, homes = voxelise(
            clouds.xyz, features, clouds.offsets, self.voxel, self.settings.curves
        )
        around = ops.voxel_neighbours(voxels.cells, STEM_SIZE, voxels.offsets)
        features, encoded = self.activation(self.stem(features, around)), []
        for number, (stage, count) in enumerate(zip(self.stages, self.curves_in_use, strict=True)):
            if number:
                voxels, children, homes = voxels.coarser()
                features = self.poolings[number - 1](features, children)
            shuffling = clouds.seeds ^ (number + 1) << 24 if self.training else None
            curves = find_patches(voxels, self.settings.patch, count, shuffling)
            features = stage(features, voxels, curves, clouds.seeds)
            encoded.append(Encoded(features, voxels, curves, homes))
        return encoded


class Decoder(nn.Module):
    """Its layers are listed as they run, from coarse to fine."""

    def __init__(self, settings: DecoderSettings) -> None:
        super().__init__()
        rates = torch.linspace(settings.drop_path, 0, sum(settings.decoder_depths)).tolist()
        ramp = enumerate(rates, start=sum(settings.depths))
        self.unpoolings, self.stages = nn.ModuleList(), nn.ModuleList()
        self.width = settings.widths[-1]
        for number, width in reversed([*enumerate(settings.decoder_widths)]):
            self.unpoolings.append(Unpooling(settings.widths[number], self.width, width))
            self.stages.append(Stage(width, settings.decoder_depths[number], settings, ramp))
            self.width = width

    def forward(self, encoded: list[Encoded], seeds: Tensor) -> Tensor:
        """(N, width) on the finest voxels."""
        features, steps = encoded[-1].features, pairwise(reversed(encoded))
        for unpool, stage, (coarse, fine) in zip(self.unpoolings, self.stages, steps, strict=True):
            features = unpool(fine.features, features, coarse.homes)
            features = stage(features, fine.voxels, fine.curves, seeds)
        return features


class PointTransformerV3(nn.Module):
    def __init__(self, classes: int, features: int = 0, **options: Any) -> None:
        super().__init__()
        settings = PointTransformerV3Settings(**options)
        self.encoder = Encoder(3 + features, settings.voxel, settings)
        self.head = ClassifierHead(settings.widths[-1], classes, settings)

    def forward(self, clouds: Clouds) -> Tensor:
        """(B, classes) logits."""
        last = self.encoder(clouds, torch.cat([clouds.xyz, clouds.features], dim=1))[-1]
        return self.head(pool(last.features, last.voxels.offsets, "mean"), clouds.seeds)


class PointTransformerV3Segmenter(nn.Module):
    def __init__(self, classes: int, features: int, voxel: float, **options: Any) -> None:
        super().__init__()
        require_features(features)
        settings = PointTransformerV3SegmenterSettings(**options)
        self.encoder = Encoder(features, voxel, settings, settings.decoder_depths)
        self.decoder = Decoder(settings)
        self.head = SegmenterHead(self.decoder.width, classes, settings)

    def forward(self, clouds: Clouds) -> Tensor:
        """(N, classes) logits. Points that share a voxel get the same."""
        encoded = self.encoder(clouds, clouds.features)
        features = self.decoder(encoded, clouds.seeds)
        logits = self.head(features, clouds.seeds, encoded[0].voxels.offsets)
        return ops.group(logits, encoded[0].homes).squeeze(1)
