"""Layers that several model families share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, max_pool2d

from pointflow.config.models import HeadSettings
from pointflow.config.settings import wrong_setting
from pointflow.ops import fused

_PIECE = 128


class Penalised(NamedTuple):
    """What a model with a regulariser returns in place of bare logits."""

    logits: Tensor  # (B, classes), or a segmenter's (N, classes)
    penalty: Tensor  # (B,)


@contextmanager
def tolerating_one_row(layers: nn.Module, rows: int) -> Iterator[None]:
    """One row has no variance, so BatchNorm then uses its running statistics, and keeps them.

    A synchronised norm is left alone: it has the other workers' rows, and they wait for it.
    """
    parts = layers.modules() if rows == 1 else ()
    norms = [part for part in parts if type(part) is nn.BatchNorm1d and part.training]
    for norm in norms:
        norm.eval()
    try:
        yield
    finally:
        for norm in norms:
            norm.train()


class MLP(nn.Sequential):
    """Linear, BatchNorm and ReLU for each width: (rows, inputs) -> (rows, widths[-1])."""

    def __init__(self, inputs: int, widths: Sequence[int], bias: bool = True) -> None:
        super().__init__()
        for before, after in pairwise([inputs, *widths]):
            self.append(nn.Linear(before, after, bias))
            self.append(nn.BatchNorm1d(after))
            self.append(nn.ReLU(inplace=True))

    def forward(self, rows: Tensor) -> Tensor:
        with tolerating_one_row(self, len(rows)):
            return super().forward(rows)


class JoiningMLP(nn.Module):
    """An MLP over [own, spread(coarse)], whose linear map of `coarse` runs before the spreading."""

    def __init__(self, own: int, coarse: int, widths: Sequence[int], bias: bool = True) -> None:
        super().__init__()
        self.first = nn.Linear(own + coarse, widths[0], bias)
        self.rest = nn.Sequential(
            nn.BatchNorm1d(widths[0]), nn.ReLU(inplace=True), MLP(widths[0], widths[1:], bias)
        )

    def forward(self, own: Tensor, coarse: Tensor, spread: Callable[[Tensor], Tensor]) -> Tensor:
        """(N, own) and (M, coarse) -> (N, widths[-1]). `spread` gives N averages of M rows."""
        own_weight, coarse_weight = self.first.weight.split([own.shape[1], coarse.shape[1]], dim=1)
        rows = spread(linear(coarse, coarse_weight, self.first.bias))
        if own.shape[1]:
            rows = torch.addmm(rows, own, own_weight.T)
        with tolerating_one_row(self, len(rows)):
            return self.rest(rows)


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


def random_keys(seeds: Tensor, count: int) -> Tensor:
    """(B,) -> (B, count) numbers below 2**32, which follow from each sample's seed."""
    return _scramble(_scramble(seeds)[:, None] + torch.arange(count, device=seeds.device))


def _scramble(values: Tensor) -> Tensor:
    """Hashes int64 values to 32 evenly spread bits."""
    for _ in range(2):
        values = ((values >> 16) ^ values) * 0x45D9F3B & 0xFFFFFFFF
    return (values >> 16) ^ values


class _Head(nn.Module):
    dropout: type[_SeededDropout]

    def __init__(self, inputs: int, classes: int, settings: HeadSettings) -> None:
        super().__init__()
        widths = [inputs, *settings.head]
        self.layers = nn.ModuleList(MLP(before, [after]) for before, after in pairwise(widths))
        self.dropouts = nn.ModuleList(
            self.dropout(probability, stream)
            for stream, probability in enumerate(settings.dropouts)
        )
        self.logits = nn.Linear(widths[-1], classes)

    def forward(self, features: Tensor, *whose: Tensor) -> Tensor:
        for layer, dropout in zip(self.layers, self.dropouts, strict=True):
            features = dropout(layer(features), *whose)
        return self.logits(features)


class ClassifierHead(_Head):
    """(B, inputs) features and the clouds' seeds -> (B, classes)."""

    dropout = SampleDropout


class SegmenterHead(_Head):
    """(N, inputs) features and the clouds' seeds and offsets -> (N, classes)."""

    dropout = PointDropout


def require_features(features: int) -> None:
    if not features:
        raise wrong_setting(
            "model", "this segmenter needs an input feature. Feed it the positions, at least."
        )


def pool(features: Tensor, offsets: Tensor, how: Literal["max", "mean"]) -> Tensor:
    """(N, C) -> (B, C), over each cloud."""

    def reduce(clouds: Tensor) -> Tensor:
        if how == "mean":
            return clouds.mean(dim=1)
        return _tall_max(clouds) if clouds.is_cpu else clouds.max(dim=1).values

    return torch.cat([reduce(clouds) for clouds in dense_runs(features, offsets)])


def to_points(rows: Tensor, offsets: Tensor) -> Tensor:
    """(B, C) -> (N, C): each cloud's row, for each of its points."""
    # The gradient of an expansion is a plain sum, where indexing would scatter.
    sizes = offsets.diff().tolist()
    return torch.cat([row.expand(size, -1) for row, size in zip(rows, sizes, strict=True)])


def max_over_clouds(layers: MLP, features: Tensor, offsets: Tensor) -> Tensor:
    """Each cloud's maximum of `layers(features)`: (N, C_in) -> (B, C_out)."""
    if not layers or not fused.suits(features, layers):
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
    with tolerating_one_row(layers, len(features)):
        return pool(fused.max_mlp(layers, features, counts, indices), piece_offsets, "max")


def _tall_max(clouds: Tensor) -> Tensor:
    """(B, n, C) -> (B, C). On a CPU, image pooling finds the winners far faster than `max`."""
    images = clouds.detach()[:, None].permute(0, 3, 1, 2)  # channels last, so it is vectorised
    _, winners = max_pool2d(images, (1, clouds.shape[1]), return_indices=True)
    return clouds.gather(1, winners.flatten(1)[:, None]).squeeze(1)


def dense_runs(features: Tensor, offsets: Tensor) -> list[Tensor]:
    """Views of (clouds, points, C), one for each run of equally large clouds."""
    sizes, repeats = offsets.diff().unique_consecutive(return_counts=True)
    runs = features.split((sizes * repeats).tolist()) if len(sizes) > 1 else [features]
    return [
        run.unflatten(0, (count, -1)) for run, count in zip(runs, repeats.tolist(), strict=True)
    ]
