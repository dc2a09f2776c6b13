"""Clouds at one resolution, and neighbourhoods that every layer at that resolution shares."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pointflow import ops


@dataclass(frozen=True)
class Neighbours:
    indices: Tensor  # (M, k), padded with -1
    relative: Tensor  # (M, k, 3): each neighbour's position less its centre's
    real: Tensor | None = None  # the pairs that are not padding, if some are

    def gather(self, features: Tensor) -> Tensor:
        """(N, C) -> (M, k, C)."""
        return ops.group(features, self.indices)

    def each(self, layers: Callable[[Tensor], Tensor], pairs: Tensor, fill: float) -> Tensor:
        """(M, k, C_in) -> (M, k, C_out). Padding stays out of BatchNorm, and becomes `fill`."""
        rows = pairs.flatten(0, 1)
        if self.real is None:
            return layers(rows).unflatten(0, self.indices.shape)
        values = layers(rows[self.real])
        padded = values.new_full((len(rows), values.shape[1]), fill)
        return padded.index_copy(0, self.real, values).unflatten(0, self.indices.shape)

    def max_pool(self, layers: Callable[[Tensor], Tensor], features: Tensor) -> Tensor:
        """The maximum over neighbours of `layers([relative position, features])`: (M, C_out)."""
        pairs = torch.cat([self.relative, self.gather(features)], dim=2)
        return self.each(layers, pairs, fill=-torch.inf).max(dim=1).values


@dataclass(frozen=True)
class Level:
    xyz: Tensor
    offsets: Tensor
    farthest_first: bool = False

    @property
    def sizes(self) -> Tensor:
        return self.offsets.diff()

    def sample(self, counts: Tensor) -> "Level":
        """A coarser level: `counts` (B,) points of each cloud, by farthest point sampling."""
        offsets = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
        if self.farthest_first:
            # Sampling such a level again would pick its first points, in order.
            shifts = (self.offsets - offsets)[:-1].repeat_interleave(counts)
            kept = (torch.arange(len(shifts)) + shifts).to(self.xyz.device)
        else:
            kept = ops.farthest_point_sample(self.xyz, counts, self.offsets)
        return Level(self.xyz[kept], offsets, farthest_first=True)

    def nearest(self, k: int, centres: "Level") -> Neighbours:
        k = min(k, int(self.sizes.max()))
        indices, _ = ops.knn(self.xyz, k, centres.xyz, self.offsets, centres.offsets)
        padded = int(self.sizes.min()) < k
        real = (indices.flatten() >= 0).nonzero().squeeze(1) if padded else None
        return Neighbours(indices, self._relative(indices, centres), real)

    def within(self, radius: float, k: int, centres: "Level") -> Neighbours:
        """Balls around some of this level's own points. A short one repeats its first hit."""
        indices = ops.ball_query(self.xyz, centres.xyz, radius, k, self.offsets, centres.offsets)
        indices = torch.where(indices < 0, indices[:, :1], indices)
        return Neighbours(indices, self._relative(indices, centres))

    def _relative(self, indices: Tensor, centres: "Level") -> Tensor:
        return ops.group(self.xyz, indices) - centres.xyz[:, None]
