"""What 8 to 64 GPUs would need, from measured gradient sizes and loader rates. No GPU is timed."""

import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch.nn.modules.batchnorm import _BatchNorm

from benchmarks import ingest, recipes
from pointflow.data.shards import Shards
from pointflow.tasks.task import Task

GPUS = (8, 16, 32, 64)
LOADING_SECONDS = 1.0

# The assumptions.
GPUS_IN_A_NODE = 8
WITHIN_NODE, BETWEEN_NODES = 100e9, 12.5e9  # bytes a second: NVLink, and 100 Gbit/s
HOP_SECONDS = 10e-6
SHARE = 0.1  # of a step, for communication
SMALL_SUMS = 3  # in every step: the terms' counts, the losses, and which parameters were used

# By preset: the experiments, and what to call them.
MODELS = {
    "modelnet40": {
        "pointnet": "PointNet, ModelNet40",
        "pointnet2-ssg": "PointNet++, ModelNet40",
        "point-transformer": "Point Transformer, ModelNet40",
    },
    "s3dis": {
        "pointnet": "PointNet, S3DIS",
        "pointnet2": "PointNet++, S3DIS",
        "point-transformer": "Point Transformer, S3DIS",
        "stratified-transformer": "Stratified Transformer, S3DIS",
    },
    "sunrgbd": {"votenet": "VoteNet, SUN RGB-D", "2d-3d-2d-3d": "MTC-RCNN, SUN RGB-D"},
    "coco": {"deformable-detr": "Deformable DETR, COCO"},
}


@dataclass(frozen=True)
class Measured:
    name: str
    gradient_bytes: int
    synced_norms: int
    samples_per_s: float  # of one loader thread

    def shortest_step(self, gpus: int) -> float:
        """The step of which communication is `SHARE`, if none of it overlaps with computing."""
        bandwidth = WITHIN_NODE if gpus <= GPUS_IN_A_NODE else BETWEEN_NODES
        ring = 2 * (gpus - 1) * (HOP_SECONDS + self.gradient_bytes / gpus / bandwidth)
        tree = 2 * math.log2(gpus) * HOP_SECONDS
        return (ring + (SMALL_SUMS + 2 * self.synced_norms) * tree) / SHARE


def report(real: Path, folder: Path) -> None:
    models = list(_measure(real, folder))
    print("\nMeasured, with each paper's recipe.\n")
    print("| Model | Gradients, MB | Synchronised norms | Loader, samples/s on one core |")
    print("|---|---|---|---|")
    for each in models:
        sizes = f"{each.gradient_bytes / 1e6:.1f} | {each.synced_norms}"
        print(f"| {each.name} | {sizes} | {each.samples_per_s:,.0f} |")

    print(f"\nA PROJECTION: the shortest step, in ms, that is at most {SHARE:.0%} communication,")
    print("and the most samples a second that the loaders could supply.\n")
    print(f"| Model | {' | '.join(f'{gpus} GPUs' for gpus in GPUS)} |")
    print("|---" * (1 + len(GPUS)) + "|")
    for each in models:
        cells = (
            f"{1e3 * each.shortest_step(gpus):.0f} ms; {_rounded(gpus * each.samples_per_s)}/s"
            for gpus in GPUS
        )
        print(f"| {each.name} | {' | '.join(cells)} |")


def _measure(real: Path, folder: Path) -> Iterator[Measured]:
    shapes = sorted(real.glob("modelnet40/*/*/*.npy"))[::40]
    ingest.write_rooms(folder / "rooms/Area_1", ingest.LINES["whole colours"])
    os.renames(folder / "rooms/Area_1/office_1", folder / "rooms/Area_5/office_1")  # to test on
    raws = {
        "modelnet40": recipes.linked(shapes, real / "modelnet40", folder / "shapes"),
        "s3dis": folder / "rooms",
        "sunrgbd": real / "sunrgbd/sunrgbd_trainval",
        "coco": real / "coco",
    }
    for preset, experiments in MODELS.items():
        shards = Shards(recipes.ingested(folder / preset, recipes.dataset(preset, raws[preset])))
        for key, name in experiments.items():
            task = recipes.prepared(recipes.experiment(preset, key), shards)
            model = task.build_model()
            size = sum(each.nbytes for each in model.parameters() if each.requires_grad)
            norms = sum(isinstance(each, _BatchNorm) for each in model.modules())
            synced = norms if task.experiment.train.sync_norm else 0
            yield Measured(name, size, synced, _loader_rate(task, shards))


def _loader_rate(task: Task, shards: Shards) -> float:
    """In the batches of one of eight workers."""
    random, samples = np.random.default_rng(0), task.split(shards)[0]
    samples = samples if len(samples) else task.test_samples(shards)  # all that we have of COCO
    size = task.experiment.train.batch // GPUS[0]

    def load() -> None:
        task.batch(shards, random.choice(samples, size), random.spawn(size))

    load()  # compiles
    start, loaded = time.process_time(), 0
    while (seconds := time.process_time() - start) < LOADING_SECONDS:
        load()
        loaded += size
    return loaded / seconds


def _rounded(value: float) -> str:
    return f"{float(f'{value:.2g}'):,.0f}"
