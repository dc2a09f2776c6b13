"""Exact k nearest neighbours."""

import math

import torch
from torch import Tensor

from pointflow.ops import checks, dispatch
from pointflow.ops.distance import squared_limit


def knn(
    points: Tensor,
    k: int,
    queries: Tensor | None = None,
    offsets: Tensor | None = None,
    query_offsets: Tensor | None = None,
    radius: float | None = None,
) -> tuple[Tensor, Tensor]:
    """Finds the k points nearest to each query, within the query's own cloud.

    Args:
        points: (N, 3) float32.
        k: neighbours per query.
        queries: (M, 3) float32. By default the points themselves, each its own neighbour.
        offsets: (B + 1,) bounds of the clouds in `points`. None means one cloud.
        query_offsets: (B + 1,) bounds of the clouds in `queries`.
        radius: if given, only points at a distance below it count.

    Returns:
        (M, k) int64 indices and (M, k) float32 Euclidean distances, nearest first, ties going to
        the lower index. Short rows end in index -1 at distance inf. Neither has a gradient.
    """
    checks.layout(points, offsets, checks.POINTS)
    if queries is not None:
        checks.layout(queries, query_offsets, checks.QUERIES)
        checks.same_device(points=points, queries=queries)
    elif query_offsets is not None:
        raise ValueError("query_offsets was given without queries.")
    k = checks.integer("k", k, minimum=1)
    radius = math.inf if radius is None else checks.number("radius", radius)
    return _operator(points, k, queries, offsets, query_offsets, radius)


def _run(
    points: Tensor,
    k: int,
    queries: Tensor | None,
    offsets: Tensor | None,
    query_offsets: Tensor | None,
    radius: float,
) -> tuple[Tensor, Tensor]:
    if queries is None:
        queries, query_offsets = points, offsets
    bounds, query_bounds = checks.paired_clouds(points, queries, offsets, query_offsets)
    search = dispatch.backend(__name__, points.device).knn
    with torch.no_grad():
        return search(points, queries, bounds, query_bounds, k, squared_limit(radius))


def _fake(points: Tensor, k: int, queries: Tensor | None, *_: object) -> tuple[Tensor, Tensor]:
    shape = ((points if queries is None else queries).shape[0], k)
    return points.new_empty(shape, dtype=torch.int64), points.new_empty(shape, dtype=torch.float32)


_operator = dispatch.register_search(
    "knn(Tensor points, SymInt k, Tensor? queries, Tensor? offsets, Tensor? query_offsets,"
    " float radius) -> (Tensor, Tensor)",
    _run,
    _fake,
)
