"""k nearest neighbours by brute force."""

import torch
from torch import Tensor

from pointflow.ops.distance import all_pairs


def knn(
    points: Tensor,
    queries: Tensor,
    offsets: list[int],
    query_offsets: list[int],
    k: int,
    limit: float,
) -> tuple[Tensor, Tensor]:
    """The k nearest points whose squared distance is below `limit`."""
    indices = points.new_full((len(queries), k), -1, dtype=torch.int64)
    distances = points.new_full((len(queries), k), torch.inf)
    for rows, start, squared in all_pairs(points, queries, offsets, query_offsets):
        # topk breaks ties as it likes, so leave it none. Floats above zero sort as their bits do.
        position = torch.arange(squared.shape[1], device=points.device)
        keys = squared.view(torch.int32).long() << 32 | position
        found = min(k, squared.shape[1])
        nearest = keys.topk(found, largest=False).indices
        squared = squared.gather(1, nearest)
        indices[rows, :found] = torch.where(squared < limit, start + nearest, -1)
        distances[rows, :found] = torch.where(squared < limit, squared.sqrt(), torch.inf)
    return indices, distances
