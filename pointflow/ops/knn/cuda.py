"""k nearest neighbours on a GPU."""

import torch
from torch import Tensor

from pointflow.ops.cuda.host import largest
from pointflow.ops.cuda.search import MOST_KEYS, search
from pointflow.ops.knn import reference

# Points in a cloud. Up to here, measuring them all saves the launches that sorting takes.
SCANNED_UP_TO = 2048


def knn(
    points: Tensor,
    queries: Tensor,
    offsets: list[int],
    query_offsets: list[int],
    k: int,
    limit: float,
) -> tuple[Tensor, Tensor]:
    """The k nearest points whose squared distance is below `limit`."""
    if k > MOST_KEYS:
        return reference.knn(points, queries, offsets, query_offsets, k, limit)
    indices = points.new_empty((len(queries), k), dtype=torch.int64)
    distances = points.new_empty((len(queries), k))
    prune = largest(offsets) > SCANNED_UP_TO
    search(points, queries, offsets, query_offsets, limit, indices, distances, prune)
    return indices, distances
