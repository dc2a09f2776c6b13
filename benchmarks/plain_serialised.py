"""Point Transformer V3's operators in plain torch, as favourably as we could write them.

A convolution multiplies only the pairs that exist, and they are listed once for each stage.
Attention is torch's own fused one.
"""

from contextlib import ExitStack
from typing import NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor

from pointflow import ops
from pointflow.ops.patch_attention.reference import attend
from pointflow.ops.submanifold import voxel_neighbours


class Pairs(NamedTuple):
    centres: Tensor
    others: Tensor
    counts: list[int]  # of each step


def install(stack: ExitStack) -> None:
    stack.enter_context(patch.object(ops, "voxel_neighbours", list_pairs))
    stack.enter_context(patch.object(ops, "submanifold_conv", convolve))
    stack.enter_context(patch.object(ops, "patch_attention", attend))


def list_pairs(cells: Tensor, size: int, offsets: Tensor | None) -> Pairs:
    neighbours = voxel_neighbours(cells, size, offsets)
    steps, centres = (found := neighbours >= 0).nonzero().unbind(1)
    return Pairs(centres, neighbours[steps, centres].long(), found.sum(dim=1).tolist())


def convolve(features: Tensor, weight: Tensor, pairs: Pairs) -> Tensor:
    gathered = features.index_select(0, pairs.others).split(pairs.counts)
    terms = torch.cat([rows @ matrix for rows, matrix in zip(gathered, weight, strict=True)])
    return terms.new_zeros(len(features), weight.shape[2]).index_add_(0, pairs.centres, terms)
