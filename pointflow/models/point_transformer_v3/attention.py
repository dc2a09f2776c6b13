"""Attention within patches. A user's class can take its place, if built and called alike."""

import torch
from torch import Tensor, nn

from pointflow import ops
from pointflow.config.components import Component

REACH = 15  # voxels. Farther offsets share the tables' last rows.


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)

    def forward(self, features: Tensor, cells: Tensor) -> Tensor:
        """(patches, K, C) and the voxels' (patches, K, 3) int64 coordinates -> (patches, K, C)."""
        qkv = self.qkv(features).unflatten(2, (3, self.heads, -1))
        return self.mix(ops.patch_attention(qkv, self.bias(cells)).flatten(2))

    def bias(self, cells: Tensor) -> Tensor | None:
        """(patches, heads, K, K), to add to the logits."""
        return None


class RelativeAttention(Attention):
    """A pair's bias is the sum of a table's row for its offset along each axis."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__(width, heads)
        tables = torch.empty(3, 2 * REACH + 1, heads)
        self.tables = nn.Parameter(nn.init.trunc_normal_(tables, std=0.02))

    def bias(self, cells: Tensor) -> Tensor:
        # There are far more pairs than offsets, so the three tables are summed first.
        x, y, z = self.tables
        sums = (x[:, None, None] + y[:, None] + z).flatten(0, 2)
        rows = cells.new_zeros(())
        for axis in cells.unbind(2):
            steps = (axis[:, :, None] - axis[:, None]).clamp_(-REACH, REACH)
            rows = steps.add_(REACH).add_(rows, alpha=len(x))
        biases = ops.group(sums, rows.flatten(0, 1)).unflatten(0, cells.shape[:2])
        return biases.permute(0, 3, 1, 2).contiguous()


def find_attention(name: str) -> type[nn.Module]:
    return {"plain": Attention, "relative": RelativeAttention}.get(name) or Component(name).load()
