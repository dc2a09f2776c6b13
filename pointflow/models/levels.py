"""Clouds at one resolution, and neighbourhoods that every layer at that resolution shares."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from pointflow import ops
from pointflow.config.models import PAPER_VOXEL
from pointflow.data.clouds import Clouds
from pointflow.models.layers import tolerating_one_row
from pointflow.ops import fused


@dataclass(frozen=True)
class Neighbours:
    indices: Tensor  # (M, k), padded with -1
    relative: Tensor  # (M, k, 3): each neighbour's position less its centre's, or zero
    counts: Tensor  # (M, k): 0 for padding and for a repeat, which its original counts instead
    padded: bool = False

    def gather(self, features: Tensor) -> Tensor:
        """(N, C) -> (M, k, C)."""
        return ops.group(features, self.indices)

    def each(self, layers: Callable[[Tensor], Tensor], pairs: Tensor, fill: float) -> Tensor:
        """(M, k, C_in) -> (M, k, C_out). Padding stays out of BatchNorm, and becomes `fill`."""
        rows = pairs.flatten(0, 1)
        if not self.padded:
            return layers(rows).unflatten(0, self.indices.shape)
        real = self.counts.flatten().nonzero().squeeze(1)
        values = layers(rows[real])
        padded = values.new_full((len(rows), values.shape[1]), fill)
        return padded.index_copy(0, real, values).unflatten(0, self.indices.shape)

    def max_pool(self, layers: nn.Module, features: Tensor) -> Tensor:
        """The maximum over neighbours of `layers([relative position, features])`: (M, C_out)."""
        with tolerating_one_row(layers, len(self.indices)):
            if fused.suits(features, layers):
                return fused.max_mlp(layers, features, self.counts, self.indices, self.relative)
            pairs = torch.cat([self.relative, self.gather(features)], dim=2)
            return self.each(layers, pairs, fill=-torch.inf).max(dim=1).values


@dataclass(frozen=True)
class Level:
    xyz: Tensor
    offsets: Tensor
    farthest_first: bool = False
    _found: dict[int, Neighbours] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def at_paper_scale(cls, clouds: Clouds, voxel: float) -> "Level":
        """Scaled to the papers' voxel, so that offsets weigh the same beside features at any."""
        return cls(clouds.xyz * (PAPER_VOXEL / voxel), clouds.offsets)

    @property
    def sizes(self) -> Tensor:
        return self.offsets.diff()

    def sample(self, counts: Tensor) -> "Level":
        """A coarser level: `counts` (B,) points of each cloud, by farthest point sampling."""
        return self.keep(self.farthest(counts), counts)

    def farthest(self, counts: Tensor) -> Tensor:
        """The rows that farthest point sampling picks."""
        if self.farthest_first:  # Sampling such a level again would pick its first points.
            return first_rows(self.sizes, counts, self.xyz.device)
        return ops.farthest_point_sample(self.xyz, counts, self.offsets)

    def keep(self, picks: Tensor, counts: Tensor) -> "Level":
        """The level of rows that `farthest` picked, `counts` of them in each cloud."""
        offsets = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
        return Level(self.xyz[picks], offsets, farthest_first=True)

    def nearest(self, k: int, centres: "Level") -> Neighbours:
        k = min(k, int(self.sizes.max()))
        indices, _ = ops.knn(self.xyz, k, centres.xyz, self.offsets, centres.offsets)
        relative = self._relative(indices, centres)
        if int(self.sizes.min()) >= k:
            return Neighbours(
                indices, relative, relative.new_ones(indices.shape, dtype=torch.float32)
            )
        real = indices >= 0
        return Neighbours(indices, relative * real[..., None], real.float(), padded=True)

    def own_nearest(self, k: int) -> Neighbours:
        """Each point's neighbours on this level, which are searched for only once."""
        if k not in self._found:
            self._found[k] = self.nearest(k, self)
        return self._found[k]

    def interpolate(self, features: Tensor, fine: "Level", power: float = 1) -> Tensor:
        """(M, C) here -> (N, C) on `fine`: the three nearest, weighted by 1 / distance ** power."""
        nearest = ops.knn(self.xyz, 3, fine.xyz, self.offsets, fine.offsets)
        return ops.interpolate(features, *nearest, power)

    def within(self, radius: float, k: int, centres: "Level") -> Neighbours:
        """Balls around some of this level's own points. A short one repeats its first hit."""
        indices = ops.ball_query(self.xyz, centres.xyz, radius, k, self.offsets, centres.offsets)
        counts = (indices >= 0).float()
        counts[:, 0] += k - counts.sum(dim=1)
        indices = torch.where(indices < 0, indices[:, :1], indices)
        return Neighbours(indices, self._relative(indices, centres), counts)

    def _relative(self, indices: Tensor, centres: "Level") -> Tensor:
        # Broadcasting over rows of three would be several times slower.
        own = torch.arange(len(indices), device=indices.device)[:, None].expand_as(indices)
        return ops.group(self.xyz, indices).sub_(ops.group(centres.xyz, own))


def first_rows(sizes: Tensor, counts: Tensor, device: torch.device) -> Tensor:
    """Where the first `counts` rows of each cloud lie, in a packing of clouds of `sizes`."""
    skipped = sizes - counts
    shifts = (skipped.cumsum(0) - skipped).repeat_interleave(counts)
    return (torch.arange(len(shifts)) + shifts).to(device, non_blocking=True)
