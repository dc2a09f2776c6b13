"""Augmented crops from shards, against a per-sample NumPy loader like those of the papers."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.ingest import DENSER
from benchmarks.timing import Contest, Peer
from pointflow.config.tasks import parse_experiment
from pointflow.data.augment import rotation
from pointflow.data.demo.room_scans import scan
from pointflow.data.demo.rooms import make_room
from pointflow.data.formats import Cloud
from pointflow.data.scans import to_tiles
from pointflow.data.shards import Shards, to_record_batch, write_shards
from pointflow.records import Manifest
from pointflow.tasks.segmentation import Segmentation

TITLE = "A batch of two augmented crops of a generated room, on one thread"
TARGET = 2
VOXEL, JITTER = 0.04, 0.005
RECIPE = {
    "dataset": "rooms",
    "task": "segmentation",
    "model": "point_transformer",
    "train": {"validation": 0},
    "augment": {"flip": False, "scale": [0.8, 1.2], "slope": 0, "jitter": JITTER},
}


def contests() -> Iterator[Contest]:
    random = np.random.default_rng(0)
    room = np.concatenate(scan(make_room(random), random)).repeat(DENSER, axis=0)
    room[:, :3] += random.normal(0, 0.02, (len(room), 3))
    room = np.c_[room, random.integers(2, size=len(room))]
    with tempfile.TemporaryDirectory() as folder:
        np.save(file := Path(folder, "room.npy"), room.astype(np.float32))
        shards = _shards(Path(folder), room)
        for points in (80_000, 8192):
            yield _contest(f"{points:,} of {len(room):,} points", shards, file, points)


def _shards(folder: Path, room: np.ndarray) -> Shards:
    cloud = Cloud(room[:, :3], {"colour": room[:, 3:6].astype(np.uint8)})
    tiles = to_tiles(cloud, "room", ["colour"], {}, room[:, 6])
    files = write_shards(folder, [to_record_batch([tile | {"split": "train"} for tile in tiles])])
    about = {"classes": ["a", "b"], "features": ["colour"], "facts": {}, "counts": {}}
    Manifest(**about, generated=True, files=files).write(folder)
    return Shards(folder)


def _contest(name: str, shards: Shards, file: Path, points: int) -> Contest:
    sampling = {"voxel": VOXEL, "points": points, "inputs": ["colour", "xyz"]}
    experiment = parse_experiment(RECIPE | {"sampling": sampling}, "loader")
    task = Segmentation(experiment, Segmentation.prepare(experiment, shards))
    random = np.random.default_rng(0)

    def ours() -> torch.Tensor:
        return task.batch(shards, np.zeros(2, int), [random] * 2).clouds.features

    def plain() -> torch.Tensor:
        return torch.from_numpy(np.concatenate([_crop(file, points, random) for _ in range(2)]))

    # The crops are random, so only their shapes can agree.
    return Contest(name, ours, [Peer("numpy", plain, {}, lambda a, b: a.shape == b.shape)])


def _crop(file: Path, points: int, random: np.random.Generator) -> np.ndarray:
    room = np.load(file)
    matrix = rotation(2, random.uniform(0, 2 * np.pi)) * random.uniform(0.8, 1.2)
    xyz = room[:, :3] @ matrix.astype(np.float32)
    xyz += JITTER * random.standard_normal(xyz.shape, np.float32).clip(-4, 4)
    keys = np.floor(xyz / VOXEL).astype(np.int64) @ [2**42, 2**21, 1]
    order = keys.argsort()
    starts = np.flatnonzero(np.diff(keys[order], prepend=keys.min() - 1))
    kept = order[starts + random.integers(np.diff(starts, append=len(keys)))]
    squares = np.square(xyz[kept] - xyz[random.choice(kept)]).sum(axis=1)
    kept = random.permutation(kept[squares.argpartition(points)[:points]])
    return np.c_[room[kept, 3:6] / 255, xyz[kept] - xyz[kept].min(axis=0)]
