"""The clouds that the operators are timed on, generated and real."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.io
import torch
from torch import Tensor

import pointflow

REAL = os.environ.get("POINTFLOW_TEST_DATA")


@dataclass
class Batch:
    """Clouds as the peers take them, one (N, 3) float32 array each, and the same packed."""

    name: str
    clouds: list[np.ndarray]

    def __post_init__(self) -> None:
        self.clouds = [
            cloud.astype(np.float32, order="C").view(np.float32) for cloud in self.clouds
        ]
        self.points: Tensor = torch.from_numpy(np.concatenate(self.clouds))
        self.offsets: Tensor = torch.tensor([0, *map(len, self.clouds)]).cumsum(0)

    def __str__(self) -> str:
        several = f"{len(self.clouds)} x " if len(self.clouds) > 1 else ""
        return f"{self.name}, {several}{len(self.clouds[0]):,}"


def batches() -> Iterator[Batch]:
    """Every case. The kernels were not tuned on those marked "held out"."""
    yield from _generated()
    if REAL:
        yield from _real(Path(REAL))
    else:
        print("\nReal clouds skipped: POINTFLOW_TEST_DATA is not set.")


def uniform(size: int, clouds: int = 1) -> Batch:
    """Points in the unit cube."""
    return Batch("uniform", list(np.random.default_rng(size).random((clouds, size, 3))))


def shapes(count: int) -> Batch:
    """Clouds of 1,024 points: ModelNet40's if they are at hand, or else spheres."""
    if REAL:
        paths = sorted(Path(REAL).glob("modelnet40/*/train/*.npy"))[::300][:count]
        return Batch("ModelNet40", [np.load(path) for path in paths])
    points = np.random.default_rng(0).normal(size=(count, 1024, 3))
    return Batch("spheres", list(points / np.linalg.norm(points, axis=2, keepdims=True)))


def room(size: int) -> Batch:
    """One large cloud: a sample of a depth frame if it is at hand, or else a cube."""
    if not REAL:
        return uniform(size)
    frame = scipy.io.loadmat(Path(REAL, "sunrgbd/sunrgbd_trainval/depth/000001.mat"))["instance"]
    return Batch("SUN RGB-D", [np.random.default_rng(0).permutation(frame)[:size, :3]])


def crop(size: int) -> tuple[Batch, float]:
    """The `size` voxels nearest to one point of a surface, shuffled, and the voxels' side.

    The side is about the largest that leaves enough. The surface is a depth frame's, or a sphere.
    """
    if REAL:
        whole = room(10**9)
    else:
        points = np.random.default_rng(0).normal(size=(10 * size, 3))
        whole = Batch("sphere", [points / np.linalg.norm(points, axis=1, keepdims=True)])
    points, voxel, kept = whole.clouds[0], 0.04, np.empty(0, int)
    while len(kept) < size:
        voxel *= 0.95
        kept = np.unique(points // voxel, axis=0, return_index=True)[1]
    nearest = np.linalg.norm(points[kept] - points[0], axis=1).argsort()[:size]
    points = points[np.sort(kept[nearest])]
    return Batch(
        f"{whole.name} in {100 * voxel:.1f} cm voxels",
        [points - points.min(axis=0) // voxel * voxel],
    ), voxel


def far_from(batch: Batch, count: int) -> Batch:
    """Queries all round a cloud of unit size, a hundred times as far away as it is wide."""
    directions = np.random.default_rng(0).normal(size=(count, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return Batch("far queries", [cloud.mean(axis=0) + 100 * directions for cloud in batch.clouds])


def _generated() -> Iterator[Batch]:
    yield uniform(1024)
    yield uniform(1024, clouds=32)
    yield Batch("uniform (held out)", uniform(7_000, clouds=3).clouds)
    yield uniform(80_000)
    yield uniform(1_000_000)

    random, size = np.random.default_rng(0), 30_000
    cluster = random.integers(30, size=size)
    centres, spreads = random.random((30, 3)), np.geomspace(1e-4, 1e-1, 30)[:, None]
    yield Batch("clustered", [centres[cluster] + spreads[cluster] * random.normal(size=(size, 3))])
    yield Batch("planar", [random.random((size, 2)) @ np.array([[1, 0, 0.5], [0, 1, 0.3]])])
    yield Batch("duplicates", [random.random((size // 100, 3)).repeat(100, axis=0)])


def _real(folder: Path) -> Iterator[Batch]:
    shapes = sorted(folder.glob("modelnet40/*/test/*.npy"))[::77][:32]
    yield Batch("ModelNet40 (held out)", [np.load(path) for path in shapes])

    with np.load(folder / "sunrgbd/votenet_prepared/000001_pc.npz") as sampled:
        yield Batch("SUN RGB-D, sampled", [sampled["pc"][:, :3]])

    frame = scipy.io.loadmat(folder / "sunrgbd/sunrgbd_trainval/depth/000003.mat")
    yield Batch("SUN RGB-D, whole frame (held out)", [frame["instance"][:, :3]])

    xyz = pointflow.read(min(folder.glob("lidar/train/*.laz"))).xyz
    yield Batch("airborne lidar (held out)", [xyz - xyz.min(axis=0)])
