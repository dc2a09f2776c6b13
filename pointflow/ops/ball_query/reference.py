"""Ball query by brute force."""

import torch
from torch import Tensor

from pointflow.ops.distance import all_pairs


def ball_query(
    points: Tensor,
    queries: Tensor,
    offsets: list[int],
    query_offsets: list[int],
    k: int,
    limit: float,
) -> Tensor:
    """The first k points whose squared distance is below `limit`."""
    indices = points.new_full((len(queries), k), -1, dtype=torch.int64)
    for rows, start, squared in all_pairs(points, queries, offsets, query_offsets):
        size = squared.shape[1]
        inside = torch.where(squared < limit, torch.arange(size, device=points.device), size)
        first = inside.topk(min(k, size), largest=False).values
        indices[rows, : min(k, size)] = torch.where(first < size, start + first, -1)
    return indices
