"""The Stratified Transformer's operators in plain torch, as favourably as we could write them.

Pairs are listed once for each stage and shift, and the position tables are applied once a point.
"""

from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from benchmarks.gpu import plain_group
from pointflow import ops
from pointflow.config.stratified import StratifiedSettings
from pointflow.models.levels import Level
from pointflow.models.stratified import geometry, network
from pointflow.ops import fused
from pointflow.ops.kernel_points.reference import weights
from pointflow.ops.window_attention.layout import Layout
from pointflow.ops.window_attention.reference import attend_pairs, list_pairs

# Eager would need about 15 GB for 80,000 points, so it recomputes the attention of larger stages
# than this in the backward pass. The compiler decides for itself what to recompute.
RECOMPUTED_ABOVE = 50_000


def install(stack: ExitStack) -> None:
    stack.enter_context(patch.object(network, "grids", _listed_grids))
    stack.enter_context(patch.object(ops, "window_attention", _attend))
    stack.enter_context(patch.object(ops, "kernel_point_sums", _kernel_point_sums))
    stack.enter_context(patch.object(fused, "max_rows", _max_rows))


@torch.compiler.disable
def _listed_grids(
    level: Level, sparse: Tensor, stage: int, settings: StratifiedSettings
) -> list[geometry.Grid]:
    """With pairs in place of windows."""
    length, grids = geometry.table_length(settings), geometry.grids(level, sparse, stage, settings)
    return [
        geometry.Grid(list_pairs(Layout(*windows[:2], *rest), length), *rest)
        for windows, *rest in grids
    ]


def _attend(qkv: Tensor, pairs: Any, encoding: ops.RelativeEncoding) -> Tensor:
    with torch.autocast(qkv.device.type, enabled=False):  # the authors' kernels are float32 too
        arguments = qkv.float(), encoding.tables, *pairs
        if len(qkv) > RECOMPUTED_ABOVE and not torch.compiler.is_compiling():
            return checkpoint(attend_pairs, *arguments, use_reentrant=False)
        return attend_pairs(*arguments)


def _kernel_point_sums(features: Tensor, points: Tensor, indices: Tensor, kernel: Tensor) -> Tensor:
    neighbours = plain_group(features, indices.clamp(min=0)) * (indices >= 0)[..., None]
    return neighbours.mT @ weights(points, indices, kernel)


def _max_rows(values: Tensor, indices: Tensor) -> Tensor:
    indices = indices.where(indices >= 0, indices.amax(dim=1, keepdim=True))  # a repeat is harmless
    return plain_group(values, indices).max(dim=1).values
