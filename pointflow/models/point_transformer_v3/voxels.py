"""The occupied voxels at each resolution, and their places along the curves."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from pointflow import ops
from pointflow.ops.curves import DEEPEST


@dataclass(frozen=True)
class Voxels:
    """The rows of each cloud are in Z order, so the children of a coarser voxel lie together."""

    cells: Tensor  # (N, 3) int64
    offsets: Tensor
    keys: Tensor  # (N,) the cloud's number, then the place on the Z curve
    codes: Tensor  # (curves, N) the same along each curve that attention follows

    @cached_property
    def neighbours(self) -> Tensor:
        return ops.voxel_neighbours(self.cells, 3, self.offsets)

    def coarser(self) -> tuple["Voxels", Tensor, Tensor]:
        """Voxels twice as wide, the (M, 8) children of each or -1, and the (N, 1) parents."""
        firsts, parents, offsets = _runs(self.keys >> 3, self.offsets)
        children = parents.new_full((len(firsts), 8), -1)
        children[parents, self.keys & 7] = torch.arange(len(parents), device=parents.device)
        cells, keys, codes = self.cells[firsts], self.keys[firsts], self.codes[:, firsts]
        return Voxels(cells >> 1, offsets, keys >> 3, codes >> 3), children, parents[:, None]


def voxelise(
    xyz: Tensor, features: Tensor, offsets: Tensor, size: float, curves: Sequence[str]
) -> tuple[Voxels, Tensor, Tensor]:
    """The voxels `floor(xyz / size)`, the mean features of each, and each point's voxel (N, 1)."""
    cloud = by_row(torch.arange(len(offsets) - 1, device=xyz.device), offsets)
    cells = (xyz.double() / size).floor().long()
    corners = cells.new_zeros((len(offsets) - 1, 3))
    corners.scatter_reduce_(0, cloud[:, None].expand(-1, 3), cells, "amin", include_self=False)
    # The grid wraps round, so that a stray point far away leaves the others' neighbours intact.
    cells = (cells - corners[cloud]) & (2**DEEPEST - 1)
    prefix = cloud << 3 * DEEPEST
    keys, order = (prefix | ops.curve_codes(cells, "z")).sort(stable=True)
    firsts, voxel, voxel_offsets = _runs(keys, offsets)
    bounds = pad(firsts, (0, 1), value=len(keys))
    means = torch.segment_reduce(features[order], "mean", offsets=bounds, unsafe=True)
    cells, prefix = cells[order[firsts]], prefix[firsts]
    codes = prefix | torch.stack([ops.curve_codes(cells, curve) for curve in curves])
    homes = torch.empty_like(order).scatter_(0, order, voxel)
    return Voxels(cells, voxel_offsets, keys[firsts], codes), means, homes[:, None]


def by_row(values: Tensor, offsets: Tensor) -> Tensor:
    """(B, ...) -> (N, ...): each cloud's value, for each of its rows."""
    sizes = offsets.diff().to(values.device, non_blocking=True)
    return values.repeat_interleave(sizes, dim=0, output_size=int(offsets[-1]))


def _runs(keys: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Of runs of equal keys: the first row of each, each row's run, and the clouds' offsets."""
    opens = keys.diff(prepend=keys[:1] - 1) != 0
    before = pad(opens.cumsum(0), (1, 0))
    return opens.nonzero()[:, 0], before[1:] - 1, before[offsets].cpu()
