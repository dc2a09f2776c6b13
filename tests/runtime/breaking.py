"""Projects whose training can be struck at a known point."""

import shutil
from pathlib import Path

import torch
from safetensors.torch import load_file

from tests.projects import TINY_MODELS, experiment, mlflow_runs

EPOCHS = 20
FRAGILE = experiment(TINY_MODELS["pointnet"] | {"name": "fragile:Net"}, {"epochs": EPOCHS})


def add_fragile_module(root):
    shutil.copy(Path(__file__).with_name("fragile.py"), root)
    (root / "bias.txt").write_text("50")


def await_dawdling(command, machines):
    """Returns once a worker that has not dawdled before does so."""

    def marks():
        return {mark for machine in machines for mark in machine.disk.glob("dawdling-*")}

    before = marks()
    command.wait_for(lambda: marks() - before)


def weights(root, name):
    return load_file(root / "runs" / name / "model/seed-0.safetensors")


def assert_unbroken(project, name, twin):
    """The weights are the twin's bit for bit, and MLflow has each epoch once, in one run."""
    torch.testing.assert_close(
        weights(project.root, name), weights(project.root, twin), atol=0, rtol=0
    )
    client, runs = mlflow_runs(project)
    curves = []
    for wanted in (name, twin):
        [run] = [each for each in runs if each.data.tags["experiment"] == wanted]
        assert run.info.status == "FINISHED"
        history = client.get_metric_history(run.info.run_id, "loss")
        curves.append(sorted((each.step, each.value) for each in history))
    assert curves[0] == curves[1]
    assert [step for step, _ in curves[0]] == list(range(1, EPOCHS + 1))
