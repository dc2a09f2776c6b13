"""VoteNet's training step against plain torch, and the scoring of a whole test set."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks import clouds
from benchmarks.timing import Contest
from benchmarks.training import against_plain
from pointflow.config.detection3d import DetectionLoss, DetectionSampling
from pointflow.data.datasets.sunrgbd import SunRgbd
from pointflow.data.demo.rendering import random_view
from pointflow.data.detection.batches import Scenes, Truth, collate
from pointflow.data.detection.samples import draw, read_scene
from pointflow.data.frames.frame import Frame
from pointflow.models.votenet import VoteNet
from pointflow.runtime.process import keep_freed_memory
from pointflow.tasks.detection3d.precision import match
from pointflow.tasks.detection3d.scores import each_evaluation
from pointflow.tasks.detection3d.votenet_loss import votenet_loss
from pointflow.training.team import default_device

TITLE = "3D detection"
TARGET = 2
CLASSES, PROPOSALS, OBJECTS, BATCH = 10, 256, 8, 4


def contests() -> Iterator[Contest]:
    keep_freed_memory()
    name, frames = _frames()
    for scenes, points, note in [(8, 20_000, ""), (2, 40_000, " (held out)")]:
        sampling, random = DetectionSampling(points=points), np.random.default_rng(0)
        batch = collate(
            [draw(frames[n % 4], sampling, False, random) for n in range(scenes)], sampling
        )
        torch.manual_seed(0)
        model, device = VoteNet(CLASSES, 1, [[1, 1, 1]] * CLASSES), default_device()
        title = f"VoteNet step{note}; {name}, {scenes} x {points:,}"
        yield against_plain(title, model.to(device), batch.to(device), _loss)
    yield _scoring(5050)


def _frames() -> tuple[str, list[Frame]]:
    if clouds.REAL:
        dataset = SunRgbd(Path(clouds.REAL, "sunrgbd/sunrgbd_trainval"))
        rows = (row for source in dataset.survey().sources for row in dataset.rows(source))
        return "SUN RGB-D", [read_scene(row) for row in rows if isinstance(row, dict)]
    views = [random_view(np.random.default_rng(number), 640) for number in range(4)]
    return "generated", [
        Frame(np.empty(0), each.depth, each.camera, each.boxes, each.labels) for each in views
    ]


def _loss(model: nn.Module, batch: Scenes) -> Tensor:
    """Has the whole loss's gradient, but the vote term's value, which the contenders must share.

    The later terms differ by chance: rounding changes which votes become the clusters' centres.
    """
    output = model(batch)
    terms = votenet_loss(output.votes, output.proposals, batch.xyz, batch.truth, DetectionLoss())
    means = {name: total / over.clamp(min=1) for name, (total, over) in terms.items()}
    loss = sum(means.values())
    return loss + (means["vote"] - loss).detach()


def _scoring(frames: int) -> Contest:
    """The worst case: NMS has kept every proposal, and each lies on an object."""
    torch.manual_seed(0)
    true = torch.rand(frames, OBJECTS, 7) * torch.tensor([4, 4, 1, 1, 1, 1, 6]) + 0.5
    labels = torch.randint(CLASSES, (frames, OBJECTS))
    boxes = true.repeat(1, PROPOSALS // OBJECTS, 1) + 0.1 * torch.randn(frames, PROPOSALS, 7)
    scores, kept = (
        torch.rand(frames, PROPOSALS, CLASSES),
        torch.ones(frames, PROPOSALS, dtype=torch.bool),
    )

    def score() -> object:
        batches = zip(
            *(each.split(BATCH) for each in (boxes, scores, kept, true, labels)), strict=True
        )
        return each_evaluation(
            {"matches/0": [match(*each[:3], Truth(*each[3:])) for each in batches]}
        )

    return Contest(
        f"Scoring; generated, {frames:,} frames of {PROPOSALS} x {CLASSES} detections", score, []
    )
