"""The whole ingest stage on rooms of S3DIS's size, against only parsing them with NumPy."""

import io
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

from benchmarks.timing import Contest, Peer
from pointflow.config.project import Project
from pointflow.data.demo.room_scans import scan
from pointflow.data.demo.rooms import make_room
from pointflow.data.shards import Shards
from pointflow.stages.ingest import ingest

TITLE = "Ingest of S3DIS rooms on one core: parsed, tiled, written, flushed and checksummed"
TARGET = 4

ROOMS = 4
DENSER = 64  # A generated room has 15,000 points, and a real one about a million.
LINES = {
    "whole colours": "%.3f %.3f %.3f %d %d %d\n",
    "six-decimal colours": "%.3f %.3f %.3f %d.000000 %d.000000 %d.000000\n",
}
PARAMS = "datasets: {rooms: {format: s3dis, path: raw}}\nruntime: {workers: 1}\n"


def contests() -> Iterator[Contest]:
    for name, line in LINES.items():
        with tempfile.TemporaryDirectory() as folder:
            yield _contest(Path(folder), name, line)


def _contest(root: Path, name: str, line: str) -> Contest:
    points = write_rooms(root / "raw" / "Area_5", line)
    (root / "params.yaml").write_text(PARAMS)
    project = Project(root)

    def ours() -> Shards:
        with redirect_stdout(io.StringIO()):
            ingest(project, "rooms")
        return Shards(project.shards / "rooms", verify=False)

    def loadtxt() -> list[np.ndarray]:
        return [np.loadtxt(file, ndmin=2) for file in sorted(root.glob("raw/*/*/*/*.txt"))]

    peer = Peer("loadtxt", loadtxt, {}, _agrees)
    return Contest(f"{ROOMS} rooms, {points:,} points, {name}", ours, [peer])


def write_rooms(area: Path, line: str) -> int:
    random, points = np.random.default_rng(0), 0
    for room in range(ROOMS):
        folder = area / f"office_{room + 1}" / "Annotations"
        folder.mkdir(parents=True)
        for number, table in enumerate(filter(len, scan(make_room(random), random))):
            table = random.permutation(table.repeat(DENSER, axis=0))
            table[:, :3] += random.normal([-15, 20, 0], 0.02, (len(table), 3))
            text = line * len(table) % tuple(table.ravel().tolist())
            (folder / f"clutter_{number}.txt").write_text(text)
            points += len(table)
    return points


def _agrees(shards: Shards, tables: list[np.ndarray]) -> bool:
    tiles = [shards[row] for row in range(len(shards))]
    rooms = np.concatenate([np.full(len(tile["xyz"]), tile["name"]) for tile in tiles])
    order = np.lexsort((np.concatenate([tile["index"] for tile in tiles]), rooms))
    stored = [np.hstack([tile["xyz"] + tile["origin"], tile["colour"]]) for tile in tiles]
    return np.allclose(np.concatenate(stored)[order], np.concatenate(tables), rtol=0, atol=1e-5)
