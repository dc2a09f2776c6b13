"""A short bfloat16 training of each demo model, on a GPU if there is one. No Ray, no MLflow."""

import os

import pytest
import torch
import torch.distributed as dist
from ruamel.yaml import YAML

from pointflow.data.shards import Shards
from pointflow.stages.generate import generate
from pointflow.stages.ingest import ingest
from pointflow.training.jobs import TrainingJob
from pointflow.training.team import Team
from tests.projects import REPOSITORY, write_params

DEMO = YAML(typ="safe").load(REPOSITORY / "params.yaml")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    for experiment in DEMO["experiments"].values():
        experiment["train"] |= {"epochs": 8, "precision": "bfloat16"}
        experiment["seeds"] = 1
    small = {name: entry | {"train": 12, "test": 1} for name, entry in DEMO["generated"].items()}
    small["frames"]["train"] = 64  # VoteNet's loss is noisy at first
    changes = {"generated": small, "runtime": {"workers": 1}}
    project = write_params(tmp_path_factory.mktemp("demo"), **DEMO | changes)
    for name in DEMO["generated"]:
        generate(project, name)
    for name in DEMO["datasets"]:
        ingest(project, name)
    return project


def train(rank, size, job):
    if size > 1:  # gloo, since NCCL needs a GPU for each process
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.set_num_threads(1)
        meeting = (job.checkpoints / "rendezvous").as_uri()
        dist.init_process_group("gloo", meeting, rank=rank, world_size=size)
    [(run, _)] = job(Team(rank, size), lambda event: None)
    losses = [line.metrics["loss"] for line in run.history]
    assert losses[-1] < 0.85 * losses[0], losses


@pytest.mark.slow
@pytest.mark.parametrize("name", DEMO["experiments"])
def test_the_loss_falls_in_bfloat16(demo, name, tmp_path):
    experiment = demo.params.experiments[name]
    shards, kind = Shards(demo.shards / experiment.dataset), experiment.implementation.load()
    job = TrainingJob(
        kind(experiment, kind.prepare(experiment, shards)), shards, None, tmp_path, ""
    )
    if (size := demo.params.workers(experiment)) == 1:
        train(0, 1, job)
    else:
        torch.multiprocessing.spawn(train, (size, job), size)
