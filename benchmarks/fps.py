"""Exact farthest point sampling against fpsample and Open3D."""

from collections.abc import Iterator
from typing import Any

import fpsample
import numpy as np
import open3d
import torch
from torch import Tensor

from benchmarks import clouds, peers
from benchmarks.timing import Contest
from pointflow import ops

# Open3D makes a pass over the cloud for each sample: a million points would take minutes a call.
OPEN3D_LIMIT = 30_000
TITLE = f"Farthest point sampling to a quarter (Open3D, being quadratic, up to {OPEN3D_LIMIT:,})"
TARGET = 3
# Peers break ties and round in their own ways, and one different pick changes a few later ones.
AGREEMENT = 0.98


def contests() -> Iterator[Contest]:
    for batch in clouds.batches():
        yield _contest(batch)


def _contest(batch: clouds.Batch) -> Contest:
    size = len(batch.clouds[0])
    count = size // 4

    def ours() -> Tensor:
        return ops.farthest_point_sample(batch.points, count, batch.offsets)

    def fpsample_agrees(_: Tensor, found: list[np.ndarray]) -> bool:
        # Its buckets reorder the cloud before it picks a start, so start ours from the same point.
        for cloud, theirs in zip(batch.clouds, found, strict=True):
            rolled = torch.from_numpy(cloud).roll(-int(theirs[0]), dims=0)
            picked = rolled[ops.farthest_point_sample(rolled, count)]
            if not _same_points(picked.numpy(), cloud[theirs]):
                return False
        return True

    def open3d_agrees(expected: Tensor, found: list[Any]) -> bool:
        return all(
            _same_points(batch.points[picked].numpy(), np.asarray(theirs.points))
            for picked, theirs in zip(expected.split(count), found, strict=True)
        )

    # The best height leaves about as many buckets as there are points in each.
    middle = size.bit_length() // 2
    heights = [*range(middle - 2, middle + 3), None]  # None is its tree of single points
    inputs = [(cloud, count) for cloud in batch.clouds]
    rivals = [peers.peer("fpsample", _fpsample, inputs, fpsample_agrees, h=heights)]
    if size <= OPEN3D_LIMIT:
        vectors = (open3d.utility.Vector3dVector(cloud.astype(float)) for cloud in batch.clouds)
        converted = [(open3d.geometry.PointCloud(vector), count) for vector in vectors]
        rivals.append(peers.peer("Open3D", _open3d, converted, open3d_agrees))
    return Contest(str(batch), ours, rivals)


def _fpsample(cloud: np.ndarray, count: int, threads: int, h: int | None) -> np.ndarray:
    if h is None:
        return fpsample.bucket_fps_kdtree_sampling(cloud, count, start_idx=0)
    return fpsample.bucket_fps_kdline_sampling(cloud, count, h, start_idx=0)


def _open3d(cloud: Any, count: int, threads: int) -> Any:
    return cloud.farthest_point_down_sample(count)


def _same_points(ours: np.ndarray, theirs: np.ndarray) -> bool:
    expected, found = ({*map(tuple, points.tolist())} for points in (ours, theirs))
    return len(expected & found) >= AGREEMENT * len(expected | found)
