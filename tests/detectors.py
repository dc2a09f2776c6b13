"""Tiny 3D detectors, and the scenes to run them on."""

import numpy as np
import torch

from pointflow.config.tasks import parse_experiment
from pointflow.data.detection.batches import Truth
from pointflow.data.shards import Shards
from pointflow.stages.generate import generate
from pointflow.stages.ingest import ingest
from tests.projects import write_params

VOTENET = {
    "name": "votenet",
    "levels": [
        {"centres": 64, "radius": 0.5, "neighbours": 8, "widths": [16, 16]},
        {"centres": 16, "radius": 1.0, "neighbours": 8, "widths": [32]},
    ],
    "decoder": [[32]],
    "clusters": {"centres": 16, "widths": [32]},
    "head": [32],
}
CASCADE = VOTENET | {
    "name": "mtc_rcnn",
    "image": {"backbone": "test_resnet", "pretrained": False, "width": 8, "dilations": [2]},
    "map": {"proposals": 4, "points": 32},
    "refiner": {"proposals": 8, "points": 24, "widths": [16, 32], "trunk": [32]},
}


def entry(model=VOTENET, **keys):
    base = {"dataset": "frames", "task": "detection3d", "sampling": {"points": 256}}
    return base | {"model": model} | keys


def frames_project(root, **experiments):
    project = write_params(
        root,
        generated={"frames": {"format": "sunrgbd", "train": 8, "test": 4, "width": 48}},
        datasets={"frames": {"format": "sunrgbd", "path": "data/raw/frames"}},
        experiments=experiments,
    )
    generate(project, "frames")
    ingest(project, "frames")
    return project


def frames(root):
    return Shards(frames_project(root).shards / "frames")


def task_and_model(shards, model=VOTENET, **keys):
    experiment = parse_experiment(entry(model, **keys), "e")
    kind = experiment.implementation.load()
    task = kind(experiment, kind.prepare(experiment, shards))
    torch.manual_seed(0)
    return task, task.build_model()


def batch_of(task, shards, rows=(4, 5, 6)):
    return task.batch(shards, np.array(rows), [np.random.default_rng(row) for row in rows])


def cube(x=0.0, y=0.0, z=0.0, side=1.0, yaw=0.0):
    return [x, y, z, side, side, side, yaw]


def truth_of(*scenes):
    """Each scene is a list of (label, box)."""
    most = max(1, *map(len, scenes))
    padded = [[*scene, *[(-1, [0.0] * 7)] * (most - len(scene))] for scene in scenes]
    return Truth(
        torch.tensor([[box for _, box in scene] for scene in padded], dtype=torch.float32),
        torch.tensor([[label for label, _ in scene] for scene in padded]),
    )
