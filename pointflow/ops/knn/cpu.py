"""k nearest neighbours on a CPU."""

from torch import Tensor

from pointflow.ops.cpu.search import search


def knn(
    points: Tensor,
    queries: Tensor,
    offsets: list[int],
    query_offsets: list[int],
    k: int,
    limit: float,
) -> tuple[Tensor, Tensor]:
    """The k nearest points whose squared distance is below `limit`."""
    return search(points, queries, offsets, query_offsets, k, limit, nearest=True)
