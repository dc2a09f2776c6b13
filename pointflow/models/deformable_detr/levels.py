"""Feature maps as one sequence of tokens, and where in its image each token lies."""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from pointflow.config.deformable_detr import NORM_GROUPS

_TEMPERATURE = 10_000


class Layout(NamedTuple):
    """The S tokens of L levels, row by row and finest first. Pairs are (x, y), except `shapes`."""

    shapes: list[tuple[int, int]]  # (H, W)
    cell_sizes: Tensor  # (L, 2), as shares of the padded map
    valid_ratios: Tensor  # (B, L, 2): the share of each map that is not padding
    centres: Tensor  # (B, S, 2), as shares of the unpadded image
    padding: Tensor | None  # (B, S, 1), or None where there is none

    @classmethod
    def of(cls, maps: Sequence[Tensor], padded: Sequence[int], sizes: Tensor) -> Self:
        """`padded` is the batch's (H, W), and `sizes` (B, 2) each image's own, on the CPU."""
        device = maps[0].device
        shapes = [(each.shape[2], each.shape[3]) for each in maps]
        cells = torch.tensor(shapes).flip(1).float()
        filled = torch.stack([_filled_cells(sizes, padded, shape) for shape in shapes], dim=1)
        is_padded = bool((filled < cells).any())
        cells, filled = (each.to(device, non_blocking=True) for each in (cells, filled))
        by_level = [_grid(*shape, device) / filled[:, n, None] for n, shape in enumerate(shapes)]
        centres = torch.cat(by_level, dim=1)
        padding = (centres > 1).any(dim=2, keepdim=True) if is_padded else None
        return cls(shapes, 1 / cells, filled / cells, centres, padding)

    def to_tokens(self, rows: Tensor) -> Tensor:
        """(L, C) -> (S, C): each level's row, for each of its tokens."""
        pairs = zip(rows, self.shapes, strict=True)
        return torch.cat([row.expand(height * width, -1) for row, (height, width) in pairs])


def _filled_cells(sizes: Tensor, padded: Sequence[int], shape: Sequence[int]) -> Tensor:
    """(B, 2): the columns and rows that a nearest-neighbour resize of the mask leaves unpadded."""
    masks = [torch.arange(padded[axis]) < sizes[:, axis, None, None] for axis in (0, 1)]
    counts = [interpolate(masks[axis].float(), shape[axis]).sum(dim=2) for axis in (1, 0)]
    return torch.cat(counts, dim=1)


def _grid(height: int, width: int, device: torch.device) -> Tensor:
    """(H * W, 2): the cells' centres, counted in cells."""
    columns, rows = (torch.arange(size, device=device) + 0.5 for size in (width, height))
    return torch.stack(torch.meshgrid(columns, rows, indexing="xy"), dim=2).flatten(0, 1)


def sine_embedding(shares: Tensor, channels: int) -> Tensor:
    """(..., n) in [0, 1] -> (..., n * channels): sines and cosines in turn, ever slower."""
    channel = torch.arange(channels, device=shares.device)
    rates = 2 * math.pi / _TEMPERATURE ** (channel // 2 * 2 / channels)
    return torch.addcmul(channel % 2 * (math.pi / 2), shares[..., None], rates).sin_().flatten(-2)


class Levels(nn.Module):
    """Projects the backbone's maps to one width, and adds coarser ones up to `levels`."""

    def __init__(self, channels: Sequence[int], levels: int, width: int) -> None:
        super().__init__()
        convolutions = [nn.Conv2d(each, width, 1) for each in channels]
        for each in [channels[-1], *[width] * levels][: levels - len(channels)]:
            convolutions.append(nn.Conv2d(each, width, 3, stride=2, padding=1))
        for convolution in convolutions:
            initialise(convolution)
        self.projections = nn.ModuleList(
            nn.Sequential(each, nn.GroupNorm(NORM_GROUPS, width)) for each in convolutions
        )
        self.embeddings = nn.Parameter(torch.randn(levels, width))

    def forward(
        self, features: Sequence[Tensor], padded: Sequence[int], sizes: Tensor
    ) -> tuple[Tensor, Tensor, Layout]:
        """Returns the tokens (B, S, C), their position embeddings (B, S, C) and their layout."""
        maps = [project(each) for project, each in zip(self.projections, features, strict=False)]
        coarsest = features[-1]
        for project in self.projections[len(features) :]:
            coarsest = project(coarsest)
            maps.append(coarsest)
        layout = Layout.of(maps, padded, sizes)
        tokens = torch.cat([each.permute(0, 2, 3, 1).flatten(1, 2) for each in maps], dim=1)
        positions = sine_embedding(layout.centres.flip(2), tokens.shape[2] // 2)
        return tokens, positions + layout.to_tokens(self.embeddings), layout


def initialise(*layers: nn.Linear | nn.Conv2d) -> None:
    """Xavier's weights, and no bias."""
    for layer in layers:
        nn.init.xavier_uniform_(layer.weight)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
