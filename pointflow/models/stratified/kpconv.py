"""Rigid kernel point convolution (Thomas et al., ICCV 2019). Lengths are in voxels."""

import math

import torch
from torch import Tensor, nn

from pointflow import ops

# Where 14 points that repel each other settle around a fixed one, at a mean distance of 1.
POLE_HEIGHT, RING_HEIGHT, RING_RADIUS = 0.9908, 0.4558, 0.8918
KERNEL_RADIUS = 1.5
KERNEL_NOISE = 0.01


class KPConv(nn.Module):
    """Each kernel point has a linear map, and reaches the neighbours within one voxel of it."""

    kernel: Tensor

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.register_buffer("kernel", _random_kernel())
        self.weight = nn.Parameter(torch.empty(len(self.kernel), inputs, width))
        nn.init.xavier_normal_(self.weight)

    def forward(self, features: Tensor, points: Tensor, indices: Tensor) -> Tensor:
        """(N, C_in) at (N, 3) points, and their (N, k) neighbours -> (N, C_out)."""
        sums = ops.kernel_point_sums(features, points, indices, self.kernel.float())
        return sums.flatten(1) @ self.weight.transpose(0, 1).flatten(0, 1)


def _random_kernel() -> Tensor:
    """(15, 3): a centre, two poles and two staggered rings, turned and jittered."""
    angles, sides = torch.arange(12) * math.pi / 6, torch.tensor([1, -1]).repeat(6)
    rings = [RING_RADIUS * angles.cos(), RING_RADIUS * angles.sin(), RING_HEIGHT * sides]
    axis = torch.tensor([[0, 0, 0], [0, 0, POLE_HEIGHT], [0, 0, -POLE_HEIGHT]])
    # The arrangement has a mirror plane, so a reflection of it is also a rotation of it.
    turned = torch.cat([axis, torch.stack(rings, dim=1)]) @ nn.init.orthogonal_(torch.empty(3, 3))
    return KERNEL_RADIUS * (turned + KERNEL_NOISE * torch.randn_like(turned))
