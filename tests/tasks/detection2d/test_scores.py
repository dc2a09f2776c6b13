import json
import os
from datetime import timedelta
from functools import reduce
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.distributed as dist
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import nn

from pointflow.config.tasks import parse_experiment
from pointflow.data.images.annotated import AnnotatedImage, Annotations
from pointflow.data.images.augment import fitted, resized
from pointflow.tasks.detection2d import Detection2d
from pointflow.tasks.detection2d.batches import model_inputs
from pointflow.tasks.detection2d.detections import Found
from pointflow.tasks.detection2d.scores import FIGURES, Outcome, Scores
from pointflow.tasks.task import merge
from pointflow.training.scoring import score
from pointflow.training.team import Team
from tests.images import ingest_coco

CPU = torch.device("cpu")
QUERIES = 120


class Jittered(nn.Module):
    """Knows each image by its pixels, and answers with its true boxes, moved, missed and doubled.

    There are only seven different scores, so most of them tie.
    """

    def __init__(self, shards, resize):
        super().__init__()
        self.answers, random = {}, np.random.default_rng(0)
        for row in range(len(shards)):
            image = AnnotatedImage.from_row(shards[row])
            boxes, labels = (np.repeat(each, 2, axis=0) for each in image.annotations[:2])
            centred = np.c_[boxes[:, :2] + boxes[:, 2:] / 2, boxes[:, 2:]]
            centred += random.normal(0, 0.07, boxes.shape) * np.tile(boxes[:, 2:], 2)
            logits, found = np.full((QUERIES, 80), -9.0), random.uniform(0.1, 0.5, (QUERIES, 4))
            found[: len(boxes)] = centred / np.tile(image.size, 2)
            labels = np.r_[labels, random.integers(80, size=5)]
            shown = np.flatnonzero(random.random(len(labels)) < 0.7)
            logits[shown, labels[shown]] = random.integers(-3, 3, len(shown))
            pixels = resized(image.decode(), fitted(image.size, resize.short, resize.limit))
            key = model_inputs([torch.from_numpy(pixels)])[0].numpy().tobytes()
            self.answers[key] = torch.tensor(logits).float(), torch.tensor(found).float()

    def forward(self, pixels, sizes):
        """A padded image would not be recognised."""
        answers = [self.answers[each.numpy().tobytes()] for each in pixels]
        logits, boxes = (torch.stack(each)[None] for each in zip(*answers, strict=True))
        return SimpleNamespace(logits=logits, boxes=boxes)


@pytest.fixture(scope="module")
def real(tmp_path_factory, real_data):
    """The task, the model and the shards; and pycocotools' scoring of their results file."""
    shards = ingest_coco(tmp_path_factory.mktemp("coco"), real_data / "coco")
    values = {"dataset": "d", "task": "detection2d", "model": "deformable_detr"}
    experiment = parse_experiment(values | {"resize": {"short": 24}}, "a")
    task = Detection2d(experiment, Detection2d.prepare(experiment, shards))
    model = Jittered(shards, experiment.resize)
    ((name, text),) = task.submission(model, shards, CPU)
    assert name == "detections_val2017_deformable-detr_results.json"
    truth = COCO(real_data / "coco/annotations/instances_val2017.json")
    official = COCOeval(truth, truth.loadRes(json.loads(text)), "bbox")
    official.evaluate()
    official.accumulate()
    official.summarize()
    assert ((official.stats > 0.1) & (official.stats < 0.9)).all()
    figures = pytest.approx(dict(zip(FIGURES, official.stats, strict=True)), abs=1e-12)
    return SimpleNamespace(
        task=task, model=model, shards=shards, official=official, figures=figures
    )


@pytest.mark.parametrize("workers", [1, 2, 3])
def test_the_twelve_figures_equal_pycocotools_however_the_images_are_dealt(real, workers):
    order = np.random.default_rng(workers).permutation(50)
    parts = np.array_split(order, workers)
    tally = reduce(merge, (real.task.tally(real.model, real.shards, p, CPU, True) for p in parts))
    assert real.task.metrics(tally) == real.figures
    by_class = zip(real.task.classes, real.official.eval["precision"][..., 0, -1].T, strict=True)
    expected = {name: each.mean() for name, each in by_class if each.min() >= 0}
    per_class = real.task.per_class(tally)
    assert {name: each["ap"] for name, each in per_class.items()} == pytest.approx(expected)
    assert sum(each["objects"] for each in per_class.values()) == 377


def work(rank, folder, task, answers, shards):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    meeting = (folder / "rendezvous").as_uri()
    dist.init_process_group("gloo", meeting, timedelta(seconds=120), world_size=2, rank=rank)
    tally = score(task, answers, shards, np.arange(50), Team(rank, 2, CPU), testing=True)
    (folder / f"{rank}.json").write_text(json.dumps(task.metrics(tally)))
    dist.destroy_process_group()


def test_two_processes_give_the_same_figures(real, tmp_path):
    torch.multiprocessing.spawn(work, (tmp_path, real.task, real.model, real.shards), 2)
    for rank in range(2):
        assert json.loads((tmp_path / f"{rank}.json").read_text()) == real.figures


def scores_of(truth, found, scores):
    truth, found = (np.array(each, float).reshape(-1, 4) for each in (truth, found))
    count = len(truth)
    annotations = Annotations(
        truth, np.zeros(count, int), np.full(count, 100.0), np.zeros(count, bool)
    )
    detections = Found(found, np.zeros(len(found), int), np.array(scores))
    return Scores([Outcome(0, annotations, detections)], ["cat", "dog"])


def test_a_figure_with_no_ground_truth_is_left_out():
    scores = scores_of([0, 0, 10, 10], [0, 0, 10, 10], [0.9])
    present = [name for name in FIGURES if not name.endswith(("medium", "large"))]
    assert scores.metrics == pytest.approx(dict.fromkeys(present, 1))
    assert list(scores.per_class) == ["cat"]
    assert scores_of([], [0, 0, 10, 10], [0.9]).metrics == {}


def test_the_threshold_keeps_the_detections_with_the_best_f1():
    truth, wrong = [[20 * n, 0, 10, 10] for n in range(3)], [0, 50, 10, 10]
    found = [*truth[:2], *[wrong] * 4, truth[2]]
    # Two right of two gives 0.8, and three of seven 0.6.
    assert scores_of(truth, found, [0.9, 0.62, *[0.3] * 4, 0.1]).best_threshold() == 0.6
    assert scores_of(truth, [wrong], [0.9]).best_threshold() is None
