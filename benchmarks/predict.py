"""`pointflow predict` on one large LAZ file: mirrored copies of the real lidar, side by side."""

import io
import multiprocessing
import tempfile
import time
from contextlib import redirect_stdout, suppress
from itertools import islice, product
from pathlib import Path
from typing import Any

import laspy
import numpy as np
import psutil
from ruamel.yaml import YAML

from benchmarks.clouds import REAL
from pointflow.config.project import Project

MILLIONS = (5, 50)
EXPERIMENT = "point-transformer"


def run(case: str) -> None:
    print("\nPrediction, from a LAZ file to a LAZ file. Target: under a third outside the network.")
    if not REAL:
        print("Skipped: POINTFLOW_TEST_DATA is not set.")
        return
    with tempfile.TemporaryDirectory() as name:
        folder, lidar = Path(name), Path(REAL, "lidar")
        model = _briefly_trained(folder, lidar)
        for millions in MILLIONS:
            if case in f"{millions} million":
                points = write_mosaic(scan := folder / "mosaic.laz", lidar, millions * 10**6)
                seconds, network, peak = _watched(model, scan, folder / f"{millions}")
                print(
                    f"  {points:>11,} points{seconds:>7.1f} s{points / seconds:>9,.0f} points/s"
                    f"{1 - network / seconds:>6.0%} outside the network{peak / 2**30:>6.2f} GiB"
                )


def write_mosaic(path: Path, lidar: Path, points: int) -> int:
    """Every other copy is mirrored, so that the ground and the roofs continue across the joins."""
    tiles = [laspy.read(each) for each in sorted(lidar.glob("*/*.laz"))]
    header, records = tiles[0].header, np.concatenate([tile.points.array for tile in tiles])
    copies = -(-points // len(records))
    with laspy.open(path, "w", header=header) as writer:
        for place in islice(product(range(int(np.ceil(copies**0.5))), repeat=2), copies):
            copy = records.copy()
            for axis, step in zip("XY", place, strict=True):
                low, high = records[axis].min(), records[axis].max()
                mirrored = high - copy[axis] if step % 2 else copy[axis] - low
                copy[axis] = low + step * (high - low + 1) + mirrored
            writer.write_points(laspy.PackedPointRecord(copy, header.point_format))
    return copies * len(records)


def _briefly_trained(root: Path, lidar: Path) -> Path:
    """The weights do not change the time."""
    from pointflow.stages.ingest import ingest
    from pointflow.stages.train import train

    params = YAML(typ="safe").load(Path(__file__).parents[1] / "pipelines" / "lidar-cpu.yaml")
    params["datasets"]["lidar"]["path"] = str(lidar.resolve())
    params["experiments"][EXPERIMENT]["train"] = {"epochs": 2}
    YAML(typ="safe").dump(params, root / "params.yaml")
    with redirect_stdout(io.StringIO()):
        ingest(project := Project(root), "lidar")
        train(project, EXPERIMENT)
    return project.model(EXPERIMENT)


def _watched(model: Path, scan: Path, out: Path) -> tuple[float, float, int]:
    """A new process's seconds, imports included, those in the network, and its peak memory."""
    context = multiprocessing.get_context("spawn")
    network, peak, started = context.Value("d", 0.0), 0, time.perf_counter()
    child = context.Process(target=_predict, args=(model, scan, out, network))
    child.start()
    while child.is_alive():
        with suppress(psutil.NoSuchProcess):
            parent = psutil.Process(child.pid)
            peak = max(peak, sum(each.memory_info().rss for each in [parent, *parent.children()]))
        child.join(0.2)
    assert child.exitcode == 0
    return time.perf_counter() - started, network.value, peak


def _predict(model: Path, scan: Path, out: Path, network: Any) -> None:
    from pointflow.stages.predict import predict
    from pointflow.tasks import scene_scores

    forward = scene_scores.logits_and_penalty

    def timed(*arguments: Any) -> Any:
        started, (logits, penalty) = time.perf_counter(), forward(*arguments)
        logits = logits.cpu()  # waits for a GPU
        network.value += time.perf_counter() - started
        return logits, penalty

    scene_scores.logits_and_penalty = timed
    with redirect_stdout(io.StringIO()):
        predict(None, model, [scan], out)
