"""Layers that several model families share."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from pointflow.config.models import ClassifierSettings
from pointflow.ops import fused

_PIECE = 128


class Penalised(NamedTuple):
    """What a classifier with a regulariser returns in place of bare logits."""

    logits: Tensor  # (B, classes)
    penalty: Tensor  # (B,)


class MLP(nn.Sequential):
    """Linear, BatchNorm and ReLU for each width: (rows, inputs) -> (rows, widths[-1])."""

    def __init__(self, inputs: int, widths: Sequence[int], bias: bool = True) -> None:
        super().__init__()
        for before, after in pairwise([inputs, *widths]):
            self.append(nn.Linear(before, after, bias))
            self.append(nn.BatchNorm1d(after))
            self.append(nn.ReLU(inplace=True))


class _SeededDropout(nn.Module):
    def __init__(self, probability: float, stream: int) -> None:
        super().__init__()
        self.probability = probability
        self.stream = stream  # keeps one layer's masks independent of another's

    def keys(self, seeds: Tensor) -> Tensor:
        return _scramble(_scramble(seeds) ^ self.stream)


class SampleDropout(_SeededDropout):
    """Dropout whose mask follows from each sample's seed, whatever batch or worker it is in."""

    def forward(self, features: Tensor, seeds: Tensor) -> Tensor:
        """(B, C) and (B,) -> (B, C)."""
        if not self.training or not self.probability:
            return features
        channels = torch.arange(features.shape[1], device=features.device)
        draws = _scramble(self.keys(seeds)[:, None] + channels)
        return features * (draws >= int(self.probability * 2**32)) / (1 - self.probability)


class PointDropout(_SeededDropout):
    """Dropout whose mask follows from each cloud's seed and the point's place in its cloud.

    With `whole_rows` it drops all of a point's channels or none, which is DropPath.
    """

    def __init__(self, probability: float, stream: int, whole_rows: bool = False) -> None:
        super().__init__(probability, stream)
        self.whole_rows = whole_rows

    def forward(self, features: Tensor, seeds: Tensor, offsets: Tensor) -> Tensor:
        """(N, C), (B,) and (B + 1,) -> (N, C)."""
        if not self.training or not self.probability:
            return features
        device, bounds = features.device, offsets.to(features.device, non_blocking=True)
        firsts = self.keys(seeds) - bounds[:-1]
        firsts = firsts.repeat_interleave(bounds.diff(), output_size=len(features))
        points = _scramble(firsts + torch.arange(len(features), device=device))
        channels = _scramble(
            ~torch.arange(1 if self.whole_rows else features.shape[1], device=device)
        )
        # Hashing every entry would take ten passes. An odd factor permutes the int32s in one.
        draws = points.int()[:, None] * (channels | 1).int()
        kept = draws.ge_(int(self.probability * 2**32) - 2**31).to(features.dtype)
        return (features * kept).div_(1 - self.probability)


def _scramble(values: Tensor) -> Tensor:
    """Hashes int64 values to 32 evenly spread bits."""
    for _ in range(2):
        values = ((values >> 16) ^ values) * 0x45D9F3B & 0xFFFFFFFF
    return (values >> 16) ^ values


class ClassifierHead(nn.Module):
    def __init__(self, inputs: int, classes: int, settings: ClassifierSettings) -> None:
        super().__init__()
        widths = [inputs, *settings.head]
        self.layers = nn.ModuleList(MLP(before, [after]) for before, after in pairwise(widths))
        self.dropouts = nn.ModuleList(
            SampleDropout(probability, stream)
            for stream, probability in enumerate(settings.dropouts)
        )
        self.logits = nn.Linear(widths[-1], classes)

    def forward(self, features: Tensor, seeds: Tensor) -> Tensor:
        """(B, inputs) -> (B, classes)."""
        for layer, dropout in zip(self.layers, self.dropouts, strict=True):
            features = dropout(layer(features), seeds)
        return self.logits(features)


def pool(features: Tensor, offsets: Tensor, how: Literal["max", "mean"]) -> Tensor:
    """(N, C) -> (B, C), over each cloud."""

    def reduce(clouds: Tensor) -> Tensor:
        return clouds.max(dim=1).values if how == "max" else clouds.mean(dim=1)

    return torch.cat([reduce(clouds) for clouds in dense_runs(features, offsets)])


def max_over_clouds(layers: MLP, features: Tensor, offsets: Tensor) -> Tensor:
    """Each cloud's maximum of `layers(features)`: (N, C_in) -> (B, C_out)."""
    if not fused.suits(features, layers):
        return pool(layers(features), offsets, "max")
    # The kernels take groups of one size, so each cloud is cut into pieces.
    sizes = offsets.diff()
    size = min(_PIECE, int(sizes.max()))
    pieces = -(-sizes // size)
    piece_offsets = torch.cat([offsets[:1], pieces.cumsum(0)])
    counts, indices = features.new_ones((int(pieces.sum()), size), dtype=torch.float32), None
    if counts.numel() > len(features):
        shifts = (offsets - piece_offsets * size)[:-1].repeat_interleave(pieces)
        indices = torch.arange(counts.numel()).view(-1, size) + shifts[:, None]
        indices[indices >= offsets[1:].repeat_interleave(pieces)[:, None]] = -1
        indices = indices.to(features.device, non_blocking=True)
        counts = (indices >= 0).float()
    return pool(fused.max_mlp(layers, features, counts, indices), piece_offsets, "max")


def dense_runs(features: Tensor, offsets: Tensor) -> list[Tensor]:
    """Views of (clouds, points, C), one for each run of equally large clouds."""
    sizes, repeats = offsets.diff().unique_consecutive(return_counts=True)
    runs = features.split((sizes * repeats).tolist()) if len(sizes) > 1 else [features]
    return [
        run.unflatten(0, (count, -1)) for run, count in zip(runs, repeats.tolist(), strict=True)
    ]
