"""Two single-core workers against one, on the same global batch."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from pathlib import Path
from statistics import median

import torch.distributed as dist

from benchmarks import recipes
from pointflow.data.shards import Shards
from pointflow.tasks.task import Task

TARGET = 1.8
ROUNDS = 3
BRIEFLY = {"epochs": 1, "validation": 0}


def report(real: Path, folder: Path) -> None:
    print(f"\nTraining on two single-core workers. Target: {TARGET}x one.")
    with recipes.process_on(0) as first, recipes.process_on(1) as second:
        for name, entry, shards in _cases(real, folder):
            task = recipes.prepared(entry, shards)
            rounds = [_round([first, second], task, shards) for _ in range(ROUNDS)]
            one = median(each["one worker"] for each in rounds)
            print(f"\n{name}")
            for way in rounds[0]:
                rate = median(each[way] for each in rounds)
                missed = "  MISSED" if way == "two workers" and rate < TARGET * one else ""
                print(f"  {way:<34}{rate:>8.1f} samples/s{rate / one:>7.2f}x{missed}", flush=True)


def _cases(real: Path, folder: Path) -> Iterator[tuple[str, recipes.Entry, Shards]]:
    scans = Shards(recipes.ingested(folder / "scans", recipes.dataset("lidar-cpu", real / "lidar")))
    for batch, passes, sync_norm in [(4, 8, False), (4, 8, True), (16, 16, False)]:
        train = BRIEFLY | {"batch": batch, "sync_norm": sync_norm}
        entry = recipes.experiment(
            "lidar-cpu", "point-transformer", train=train, sampling={"passes": passes}
        )
        name = f"Thin Point Transformer; lidar, {batch} x 4,096{'; sync_norm' * sync_norm}"
        yield name, entry, scans

    files = sorted(real.glob("modelnet40/*/train/*.npy"))
    for name, preset, key, count in [
        ("Thin PointNet++; ModelNet40, 32 x 1,024", "modelnet40-cpu", "pointnet2-thin", 640),
        ("PointNet++ SSG; ModelNet40, 16 x 1,024", "modelnet40", "pointnet2-ssg", 80),
    ]:
        chosen = files[:: len(files) // count][:count]
        raw = recipes.linked(chosen, real / "modelnet40", folder / key / "raw")
        shapes = Shards(recipes.ingested(folder / key, recipes.dataset(preset, raw)))
        yield name, recipes.experiment(preset, key, train=BRIEFLY), shapes


def _round(processes: Sequence[Executor], task: Task, shards: Shards) -> dict[str, float]:
    """Samples a second. Processes that exchange nothing bound what two workers can reach."""

    def apart(processes: Sequence[Executor], task: Task) -> float:
        runs = [each.submit(_rate, task, shards) for each in processes]
        return len(runs) * min(run.result() for run in runs)

    def together() -> float:
        with tempfile.TemporaryDirectory() as folder:
            runs = [
                each.submit(_rate_in_team, task, shards, rank, Path(folder, "meeting"))
                for rank, each in enumerate(processes)
            ]
            return min(run.result() for run in runs)

    return {
        "one worker": apart(processes[:1], task),
        "two workers": together(),
        "two processes, half a batch each": apart(processes, _halved(task)),
    }


def _halved(task: Task) -> Task:
    settings = task.experiment
    train = settings.train.model_copy(update={"batch": settings.train.batch // 2})
    return type(task)(settings.model_copy(update={"train": train}), task.facts)


def _rate(task: Task, shards: Shards, *place: int) -> float:
    run = recipes.trained(task, shards, *place)
    return run.samples / run.seconds


def _rate_in_team(task: Task, shards: Shards, rank: int, meeting: Path) -> float:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", meeting.as_uri(), rank=rank, world_size=2)
    try:
        return _rate(task, shards, rank, 2)
    finally:
        dist.destroy_process_group()
