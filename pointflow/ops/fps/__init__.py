"""Exact farthest point sampling."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pointflow.ops import checks, dispatch


def farthest_point_sample(
    points: Tensor, count: int | Sequence[int] | Tensor, offsets: Tensor | None = None
) -> Tensor:
    """Picks each cloud's first point, then always the point farthest from those picked.

    Ties go to the lower index, and no index is picked twice.

    Args:
        points: (N, 3) float32.
        count: samples per cloud: one number for all, or one for each.
        offsets: (B + 1,) bounds of the clouds in `points`. None means one cloud.

    Returns:
        (sum of the counts,) int64 indices, cloud after cloud, in the order picked. A cloud with
        fewer points than its count ends in -1.
    """
    checks.layout(points, offsets, checks.POINTS)
    given = count.tolist() if isinstance(count, (Tensor, np.ndarray)) else count
    if not isinstance(given, Sequence):
        given = [given] * (1 if offsets is None else offsets.shape[0] - 1)
    return _operator(points, [checks.integer("count", n, minimum=0) for n in given], offsets)


def _run(points: Tensor, counts: list[int], offsets: Tensor | None) -> Tensor:
    bounds = checks.clouds(points, offsets, checks.POINTS)
    if len(counts) != len(bounds) - 1:
        raise ValueError(
            f"count must have one entry per cloud: {len(bounds) - 1}, not {len(counts)}."
        )
    return dispatch.backend(__name__, points.device).farthest_point_sample(points, bounds, counts)


def _fake(points: Tensor, counts: list[int], offsets: Tensor | None) -> Tensor:
    return points.new_empty(sum(counts), dtype=torch.int64)


_operator = dispatch.register_search(
    "farthest_point_sample(Tensor points, SymInt[] counts, Tensor? offsets) -> Tensor", _run, _fake
)
