"""Cuts each cloud's voxels into patches along a curve."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from pointflow import ops
from pointflow.models.layers import dense_runs, random_keys
from pointflow.models.point_transformer_v3.voxels import Voxels, by_row


class Patches(NamedTuple):
    rows: Tensor  # (R, 1) the voxels, patch after patch. A cloud's last patch may borrow some.
    slots: Tensor  # (N, 1) where each voxel stands in its own patch
    offsets: Tensor  # (P + 1,) of the patches, on the CPU
    cells: list[Tensor]  # (patches, K, 3) for each run of equally large patches

    def each(self, attend: Callable[[Tensor, Tensor], Tensor], features: Tensor) -> Tensor:
        """(N, C) -> (N, C). Patches of one size go together, so none is ever padded."""
        runs = dense_runs(ops.group(features, self.rows).squeeze(1), self.offsets)
        parts = [attend(*run).flatten(0, 1) for run in zip(runs, self.cells, strict=True)]
        return ops.group(torch.cat(parts) if parts[1:] else parts[0], self.slots).squeeze(1)


def find_patches(voxels: Voxels, size: int, count: int, seeds: Tensor | None) -> list[Patches]:
    """Along the first `count` curves. Given seeds, each cloud shuffles the curves first."""
    codes, found = voxels.codes, []
    if seeds is not None:
        shuffles = random_keys(seeds, len(codes)).argsort(dim=1, stable=True)
        codes = codes.gather(0, by_row(shuffles, voxels.offsets).T)
    ranks, slots, offsets = cut(voxels.offsets, size)
    ranks, slots = (each.to(codes.device, non_blocking=True) for each in (ranks, slots))
    for curve in codes[:count]:
        order = curve.argsort()
        rows, own = order[ranks], torch.empty_like(order).scatter_(0, order, slots)
        cells = dense_runs(voxels.cells[rows], offsets)
        found.append(Patches(rows[:, None], own[:, None], offsets, cells))
    return found


def cut(offsets: Tensor, size: int) -> tuple[Tensor, Tensor, Tensor]:
    """The rank along the curve of each slot, the slot of each rank, and the patches' offsets.

    A short last patch reaches back until it is full, unless the cloud has no other.
    """
    patches = [
        (first, start, min(start + size, last))
        for first, last in pairwise(offsets.tolist())
        for start in range(first, last, size)
    ]
    firsts, starts, stops = torch.tensor(patches).T
    sizes = (stops - firsts).clamp(max=size)
    shifts = sizes.cumsum(0) - stops  # how many slots have been borrowed so far
    ranks = torch.arange(int(sizes.sum())) - shifts.repeat_interleave(sizes)
    slots = torch.arange(int(stops[-1])) + shifts.repeat_interleave(stops - starts)
    return ranks, slots, pad(sizes.cumsum(0), (1, 0))
