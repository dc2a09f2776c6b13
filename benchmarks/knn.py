"""kNN against SciPy, pykdtree and Open3D."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import open3d
import pykdtree.kdtree
import scipy.spatial
from torch import Tensor

from benchmarks import clouds, peers
from benchmarks.timing import Contest
from pointflow import ops

K = 16
TITLE = f"kNN, k = {K}, of every point"
TARGET = 2


def contests() -> Iterator[Contest]:
    for batch in clouds.batches():
        yield _contest(str(batch), batch, batch)
    batch = clouds.uniform(30_000)
    yield _contest(f"far queries, 7,500 of {batch}", batch, clouds.far_from(batch, 7_500))


def _contest(name: str, batch: clouds.Batch, queries: clouds.Batch) -> Contest:
    inputs = list(zip(batch.clouds, queries.clouds, strict=True))

    def ours() -> tuple[Tensor, Tensor]:
        if queries is batch:
            return ops.knn(batch.points, K, offsets=batch.offsets)
        return ops.knn(batch.points, K, queries.points, batch.offsets, queries.offsets)

    def agrees(expected: tuple[Tensor, Tensor], found: list[np.ndarray]) -> bool:
        # The peers break ties in their own ways, so compare how far away the neighbours are.
        starts = batch.offsets.tolist()
        theirs = np.concatenate([start + rows for start, rows in zip(starts, found, strict=False)])
        steps = batch.points[theirs].sub_(queries.points[:, None])
        return steps.norm(dim=2).allclose(expected[1], rtol=1e-5, atol=1e-9)

    # Asking in the order of a tree can spare the peer cache misses.
    tree = {"in_tree_order": (True, False) if queries is batch else (False,), "leafsize": (32, 16)}
    rivals = [
        peers.peer("SciPy", _scipy, inputs, agrees, **tree, balanced_tree=(False, True)),
        peers.peer("pykdtree", _pykdtree, inputs, agrees, **tree),
        peers.peer("Open3D", _open3d, inputs, agrees),
    ]
    return Contest(name, ours, rivals)


def _scipy(
    points: np.ndarray, queries: np.ndarray, threads: int, in_tree_order: bool, **options: Any
) -> np.ndarray:
    tree = scipy.spatial.cKDTree(points, **options)
    if not in_tree_order:
        return tree.query(queries, K, workers=threads)[1]
    return _unsort(tree.query(queries[tree.indices], K, workers=threads)[1], tree.indices)


def _pykdtree(
    points: np.ndarray, queries: np.ndarray, threads: int, in_tree_order: bool, leafsize: int
) -> np.ndarray:
    tree = pykdtree.kdtree.KDTree(points, leafsize)
    if not in_tree_order:
        return tree.query(queries, K)[1]
    # It does not show its order, so borrow that of a coarse SciPy tree.
    order = scipy.spatial.cKDTree(points, 256, compact_nodes=False, balanced_tree=False).indices
    return _unsort(tree.query(queries[order], K)[1], order)


def _open3d(points: np.ndarray, queries: np.ndarray, threads: int) -> np.ndarray:
    index = peers.open3d_index(points)
    index.knn_index()
    return index.knn_search(open3d.core.Tensor.from_numpy(queries), K)[0].numpy()


def _unsort(rows: np.ndarray, order: np.ndarray) -> np.ndarray:
    restored = np.empty_like(rows)
    restored[order] = rows
    return restored
