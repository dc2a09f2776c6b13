"""Every task and every family of models, on two workers against one."""

import os
from dataclasses import is_dataclass
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.testing import assert_close

from pointflow.config.training import TrainSettings
from pointflow.data.shards import Shards
from pointflow.records import ModelCard
from pointflow.stages.generate import generate
from pointflow.stages.ingest import ingest
from pointflow.tasks.task import Term
from pointflow.training.jobs import TrainingJob, initial_model
from pointflow.training.model_folder import SavedModel, write_model
from pointflow.training.scoring import score
from pointflow.training.stepping import Stepper
from pointflow.training.team import Team
from tests import detectors
from tests.images import TINY_DETR
from tests.models.test_segmenters import TINY
from tests.models.test_stratified import THIN
from tests.ops.fused.cases import assert_matches
from tests.projects import TINY_MODELS, experiment, write_params

ALONE = Team(device=torch.device("cpu"))
UNSEEN = ["chair", "sofa", "table"]
GENERATED = {
    "furniture": {"format": "modelnet", "train": 3, "test": 1},
    "rooms": {"format": "s3dis", "train": 2, "test": 3},
    "frames": {"format": "sunrgbd", "train": 8, "test": 3, "width": 48},
    "photos": {"format": "coco", "train": 8, "test": 3, "width": 48},
}
SEGMENTERS = {name: TINY[name][1] for name in TINY_MODELS} | {"stratified_transformer": THIN}
STEPS = {"epochs": 1, "batch": 5}  # which two workers share unevenly
EXPERIMENTS = {
    **{f"{name}-classifier": experiment(name, STEPS, leave_out=UNSEEN) for name in TINY_MODELS},
    **{
        f"{name}-segmenter": {
            "dataset": "rooms",
            "model": {"name": name, **options},
            "sampling": {"voxel": 0.5, "points": 512, "passes": 4, "budget": 600},
            "train": STEPS,
        }
        for name, options in SEGMENTERS.items()
    },
    "votenet": detectors.entry(train=STEPS),
    "mtc_rcnn": detectors.entry(detectors.CASCADE | {"cascade": "2d-3d-2d-3d"}, train=STEPS),
    "deformable_detr": {
        "dataset": "photos",
        "model": TINY_DETR,
        "resize": {"short": 32},
        "augment": {"crop": 0, "sizes": [32]},
        "train": STEPS,
    },
}
ZERO_SHOT = {
    "from": "pointnet-classifier",
    "task": "zero_shot",
    "dataset": "furniture",
    "unseen": UNSEEN,
    "vectors": "data/raw/furniture/attributes.vec",
    "tuning": {"folds": 0},
    "beta": 0.25,
    "loss": {"skewness": 0.5},
    "train": STEPS,
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    datasets = {
        name: {"format": entry["format"], "path": f"data/raw/{name}"}
        for name, entry in GENERATED.items()
    }
    datasets["furniture"]["points"] = 64
    in_pairs = {"evaluate": {"batch": 2}}
    project = write_params(
        tmp_path_factory.mktemp("team"),
        generated=GENERATED,
        datasets=datasets,
        experiments={name: entry | in_pairs for name, entry in EXPERIMENTS.items()},
        followups={"zero_shot": ZERO_SHOT | in_pairs},
        runtime={"workers": 1},
    )
    for name in GENERATED:
        generate(project, name)
        ingest(project, name)
    return project


def job_of(project, name, checkpoints):
    settings = project.params.experiments[name]
    shards, kind = Shards(project.shards / settings.dataset), settings.implementation.load()
    parent = settings.parent and saved(project, settings.parent, checkpoints / "parent")
    task = kind(settings, kind.prepare(settings, shards))
    return TrainingJob(task, shards, parent, checkpoints, "attempt")


def saved(project, name, checkpoints):
    job = job_of(project, name, checkpoints)
    settings = job.task.experiment.resolved("evaluate", "workers")
    provenance = {"data_hash": job.shards.digest}
    about = {"generated": True, "parameters": 0, "provenance": provenance, "runs": []}
    card = ModelCard(name=name, settings=settings, facts=job.task.facts, **about)
    write_model(project.model(name), card, job(ALONE, lambda event: None))
    return SavedModel(project.model(name))


def train(team, job):
    [(run, weights)] = job(team, lambda event: None)
    return run, safetensors.torch.load(weights)


def evaluate(team, job, facts, weights, count, alone):
    task = job.task.with_facts(facts)
    (model := task.build_model()).load_state_dict(weights)
    samples = task.test_samples(job.shards)[-count:]
    tally = score(task, model, job.shards, samples, ALONE if alone else team, testing=True)
    return task.metrics(tally), task.scored(tally), numbers_in(tally)


def numbers_in(value):
    """Barely trained detectors score zero, so everything behind the metrics is compared too."""
    if is_dataclass(value):
        return numbers_in(vars(value))
    if isinstance(value, dict):
        return numbers_in([value[key] for key in sorted(value)])
    if isinstance(value, list | tuple):
        return np.concatenate([[], *map(numbers_in, value)])
    array = np.ravel(value)
    return array.astype(float) if array.dtype.kind in "biuf" else []


@pytest.mark.parametrize("name", [*EXPERIMENTS, "zero_shot"])
def test_two_workers_train_one_model_and_score_it_as_one_does(
    on_two_workers, project, name, tmp_path
):
    job = job_of(project, name, tmp_path)
    (run, weights), (_, others) = on_two_workers(train, job)
    start = initial_model(job.task, job.parent, run.seed)
    learnt = [key for key, each in start.named_parameters() if each.requires_grad]
    assert all(weights[key].equal(others[key]) for key in learnt)
    assert np.mean([not weights[key].equal(start.get_parameter(key)) for key in learnt]) > 0.8

    everything = len(job.task.test_samples(job.shards))
    assert everything > 2  # so that both workers have a batch
    for count in (everything, 1):
        arguments = job, run.facts, weights, count
        (metrics, scored, numbers), _ = on_two_workers(evaluate, *arguments, True)
        for found in on_two_workers(evaluate, *arguments, False):
            assert found[:2] == (metrics, scored)
            assert_close(found[2], numbers, rtol=1e-12, atol=0, equal_nan=True)


def detector_step(team, shards, options, boxless):
    """The first worker has three scenes and the second one."""
    task, model = detectors.task_and_model(shards, options)
    rows = shards.rows("train")[:4]
    own = rows if team.size == 1 else np.split(rows, [3])[team.rank]
    batch = detectors.batch_of(task, shards, own)
    batch.truth.labels[np.isin(own, rows[boxless])] = -1
    losses = Stepper(task, model, team).step([(batch, 0)])
    gradients = {name: each.grad for name, each in model.named_parameters()}
    return losses | gradients | dict(model.named_buffers())


@pytest.mark.parametrize("boxless", [[], [3], [0, 1, 2, 3]], ids=["none", "one worker", "both"])
@pytest.mark.parametrize("name", ["votenet", "mtc_rcnn"])
def test_a_detector_has_the_gradients_of_one_worker_wherever_boxes_are_missing(
    on_two_workers, project, name, boxless
):
    arguments = Shards(project.shards / "frames"), EXPERIMENTS[name]["model"], boxless
    expected = detector_step(ALONE, *arguments)
    for found in on_two_workers(detector_step, *arguments):
        assert_matches(found, expected, 1e-3, floor=0.1)


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.always, self.above_two, self.never = (nn.Parameter(torch.ones(())) for _ in range(3))

    def forward(self, value):
        return value * (self.always + self.above_two if value > 2 else self.always)


def branching_steps(team):
    task = SimpleNamespace(
        experiment=SimpleNamespace(train=TrainSettings()),
        loss=lambda model, value: {"value": Term(model(value), 1)},
    )
    stepper, gradients = Stepper(task, model := Branching(), team), []
    for values in ([1.0, 3.0], [2.0, 1.0]):
        stepper.step([(torch.tensor(values[team.rank]), 0)])
        gradients.append([each.grad and each.grad.item() for each in model.parameters()])
    return gradients


def test_a_branch_may_run_on_one_worker_or_on_none(on_two_workers):
    for gradients in on_two_workers(branching_steps):
        assert gradients == [[(1 + 3) / 2, 3 / 2, None], [(2 + 1) / 2, None, None]]


def batch_threads(team):
    team.replicate(Branching())
    policies = [os.sched_getscheduler(int(each.name)) for each in Path("/proc/self/task").iterdir()]
    return os.sched_getscheduler(0), os.SCHED_BATCH in policies


@pytest.mark.skipif(not hasattr(os, "SCHED_BATCH"), reason="needs Linux")
def test_gloo_s_socket_thread_waits_for_its_turn(on_two_workers):
    assert on_two_workers(batch_threads) == [(os.sched_getscheduler(0), True)] * 2
