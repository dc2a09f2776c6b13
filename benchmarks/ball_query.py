"""Ball query against SciPy and Open3D.

The peers return every point in each ball. Cutting that down to the first k is not timed.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import open3d
import scipy.spatial
from torch import Tensor

from benchmarks import clouds, peers
from benchmarks.timing import Contest
from pointflow import ops

K = 32
TITLE = f"Ball query, k = {K}, around a quarter of the points, the median ball holding about k"
TARGET = 2


def contests() -> Iterator[Contest]:
    for batch in clouds.batches():
        centres = clouds.Batch("centres", [cloud[::4] for cloud in batch.clouds])
        yield _contest(str(batch), batch, centres, _radius(batch))
    batch = clouds.uniform(30_000)
    yield _contest(f"far queries, 7,500 of {batch}", batch, clouds.far_from(batch, 7_500), 0.1)


def _radius(batch: clouds.Batch) -> float:
    cloud = batch.points[: len(batch.clouds[0])]
    distances = ops.knn(cloud, K, cloud[:: len(cloud) // 500])[1]
    return float(f"{distances[:, -1].median():.2g}") or 0.01  # it is zero among duplicates


def _contest(name: str, batch: clouds.Batch, centres: clouds.Batch, radius: float) -> Contest:
    inputs = [(*pair, radius) for pair in zip(batch.clouds, centres.clouds, strict=True)]

    def ours() -> Tensor:
        return ops.ball_query(
            batch.points, centres.points, radius, K, batch.offsets, centres.offsets
        )

    def agrees(expected: Tensor, found: list[Any]) -> bool:
        parts = zip(found, centres.clouds, batch.offsets.tolist(), strict=False)
        theirs = np.concatenate([_first_k(hits, len(at), start) for hits, at, start in parts])
        # The peers round differently, so a point on a ball's very surface may go either way.
        for row in np.flatnonzero((theirs != expected.numpy()).any(axis=1)):
            disputed = min({*theirs[row].tolist(), -1} ^ {*expected[row].tolist(), -1})
            distance = (batch.points[disputed] - centres.points[row]).norm().item()
            if abs(distance - radius) > 1e-5 * radius:
                return False
        return True

    tree = {"two_trees": (False, True), "leafsize": (32, 16), "balanced_tree": (False, True)}
    rivals = [
        peers.peer("SciPy", _scipy, inputs, agrees, **tree),
        peers.peer("Open3D", _open3d, inputs, agrees),
    ]
    return Contest(f"{name}, radius {radius}", ours, rivals)


def _scipy(
    points: np.ndarray,
    centres: np.ndarray,
    radius: float,
    threads: int,
    two_trees: bool,
    **options: Any,
) -> np.ndarray:
    tree = scipy.spatial.cKDTree(points, **options)
    if two_trees:  # one thread only, but it makes no Python lists
        other = scipy.spatial.cKDTree(centres, **options)
        return other.sparse_distance_matrix(tree, radius, output_type="ndarray")
    return tree.query_ball_point(centres, radius, workers=threads, return_sorted=False)


def _open3d(points: np.ndarray, centres: np.ndarray, radius: float, threads: int) -> Any:
    index = peers.open3d_index(points)
    index.fixed_radius_index(radius)
    return index.fixed_radius_search(open3d.core.Tensor.from_numpy(centres), radius, sort=False)


def _first_k(hits: Any, balls: int, start: int) -> np.ndarray:
    """Any peer's result for one cloud -> (balls, K), as `ops.ball_query` gives it."""
    if isinstance(hits, tuple):  # Open3D's indices, distances and row bounds
        rows, members = np.arange(balls).repeat(np.diff(hits[2].numpy())), hits[0].numpy()
    elif hits.dtype.names:  # SciPy's pairs
        rows, members = hits["i"], hits["j"]
    else:  # SciPy's lists
        rows = np.arange(balls).repeat([len(ball) for ball in hits])
        members = np.array([member for ball in hits for member in ball], np.int64)
    rows, members = np.divmod(np.sort(rows * 2**32 + members), 2**32)
    ranks = np.arange(len(rows)) - np.searchsorted(rows, rows)
    first = np.full((balls, K), -1)
    first[rows[ranks < K], ranks[ranks < K]] = start + members[ranks < K]
    return first
