"""Ball query, as PointNet++ defines it."""

import torch
from torch import Tensor

from pointflow.ops import checks, dispatch
from pointflow.ops.distance import squared_limit


def ball_query(
    points: Tensor,
    queries: Tensor,
    radius: float,
    k: int,
    offsets: Tensor | None = None,
    query_offsets: Tensor | None = None,
) -> Tensor:
    """Finds the first k points, in storage order, that lie in a ball around each query.

    Args:
        points: (N, 3) float32.
        queries: (M, 3) float32 centres. Each searches only its own cloud.
        radius: a point counts if its distance is below this.
        k: the most points kept per ball. They are the first k, not the nearest k.
        offsets: (B + 1,) bounds of the clouds in `points`. None means one cloud.
        query_offsets: (B + 1,) bounds of the clouds in `queries`.

    Returns:
        (M, k) int64 indices, ascending in each row. Short rows end in -1.
    """
    checks.layout(points, offsets, checks.POINTS)
    checks.layout(queries, query_offsets, checks.QUERIES)
    checks.same_device(points=points, queries=queries)
    radius, k = checks.number("radius", radius), checks.integer("k", k, minimum=1)
    return _operator(points, queries, radius, k, offsets, query_offsets)


def _run(
    points: Tensor,
    queries: Tensor,
    radius: float,
    k: int,
    offsets: Tensor | None,
    query_offsets: Tensor | None,
) -> Tensor:
    bounds, query_bounds = checks.paired_clouds(points, queries, offsets, query_offsets)
    search = dispatch.backend(__name__, points.device).ball_query
    return search(points, queries, bounds, query_bounds, k, squared_limit(radius))


def _fake(points: Tensor, queries: Tensor, radius: float, k: int, *_: object) -> Tensor:
    return points.new_empty((queries.shape[0], k), dtype=torch.int64)


_operator = dispatch.register_search(
    "ball_query(Tensor points, Tensor queries, float radius, SymInt k, Tensor? offsets,"
    " Tensor? query_offsets) -> Tensor",
    _run,
    _fake,
)
