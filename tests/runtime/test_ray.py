"""Two workers on Ray, started as users start them."""

import json
import shutil
import signal
import subprocess
from contextlib import suppress
from ipaddress import ip_address

import psutil
import pytest
import torch
from safetensors.torch import load_file

from pointflow.stages.evaluate import evaluate
from pointflow.stages.train import train
from pointflow.training.jobs import initial_model
from pointflow.training.model_folder import SavedModel
from tests.projects import (
    TINY_MODELS,
    experiment,
    mlflow_runs,
    run,
    start,
    wait_until,
    write_params,
)

pytestmark = pytest.mark.slow

WITHOUT_BATCHNORM = """
from torch import nn
from pointflow.models.pointnet import PointNet

def Net(classes, features, **options):
    model = PointNet(classes, features, **options)
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.BatchNorm1d):
            model.set_submodule(name, nn.Identity())
    return model
"""


def weights(root, name):
    return load_file(root / "runs" / name / "model/seed-0.safetensors")


def start_training(root, name):
    """Returns once a checkpoint exists."""
    process = start(root, "train", name, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    pattern = f".pointflow/checkpoints/{name}/*/seed-0.safetensors"
    wait_until(lambda: any(root.glob(pattern)) or process.poll() is not None)
    assert process.poll() is None, process.communicate()[0]
    return process, psutil.Process(process.pid).children(recursive=True)


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_two_workers_step_and_score_as_one_does(root):
    """Dropout, augmentation and the regulariser are on, and 15 samples split unevenly."""
    (root / "unnormalised.py").write_text(WITHOUT_BATCHNORM)
    model = TINY_MODELS["pointnet"] | {"name": "unnormalised:Net"}
    steps = {"optimiser": "sgd", "lr": 0.1, "batch": 15, "clip": 1.0}
    keys = {"model": model, "evaluate": {"batch": 4, "votes": 2}}
    experiments = {
        "one": experiment(train=steps, **keys),
        "two": experiment(train=steps | {"accumulate": 2}, workers=2, **keys),
    }
    project = write_params(root, experiments=experiments)
    train(project, "one")
    assert "on 2 x " in run(root, "pointflow train two")
    torch.testing.assert_close(weights(root, "two"), weights(root, "one"), atol=1e-5, rtol=0)
    saved = SavedModel(project.model("one"), allow=["unnormalised:Net"])
    untrained = initial_model(saved.task(saved.card.runs[0]), None, 0).state_dict()
    assert (weights(root, "one")["head.logits.bias"] - untrained["head.logits.bias"]).norm() > 0.01

    shutil.rmtree(project.model("two"))
    shutil.copytree(project.model("one"), project.model("two"))
    evaluate(project, "one")
    run(root, "pointflow evaluate two")
    one, two = (
        json.loads((project.runs / name / "results.json").read_text()) for name in experiments
    )
    assert one == two
    assert sum(scores["samples"] for scores in two["seeds"][0]["per_class"].values()) == 27


@pytest.mark.parametrize("workers", [1, 2])
def test_a_killed_run_ends_as_an_unbroken_one_in_the_same_mlflow_run(root, workers):
    settings = experiment("point_transformer", {"epochs": 40}, workers=workers)
    project = write_params(root, experiments={"killed": settings, "unbroken": settings})
    process, children = start_training(root, "killed")
    wait_until(lambda: any(each.data.metrics for each in mlflow_runs(project)[1]))
    process.kill()
    process.wait()
    wait_until(lambda: all(map(has_ended, children)))
    client, [before] = mlflow_runs(project)

    assert "resuming after epoch" in run(root, "pointflow train killed")
    [after] = mlflow_runs(project)[1]
    assert (after.info.run_id, after.info.status) == (before.info.run_id, "FINISHED")
    history = client.get_metric_history(after.info.run_id, "loss")
    assert [each.step for each in history] == list(range(1, 41))

    run(root, "pointflow train unbroken")
    torch.testing.assert_close(weights(root, "killed"), weights(root, "unbroken"), atol=0, rtol=0)


def test_ray_stays_on_loopback_and_ctrl_c_ends_it(root):
    project = write_params(root, experiments={"a": experiment(train={"epochs": 9999}, workers=2)})
    process, children = start_training(root, "a")
    sockets = []
    for each in [psutil.Process(process.pid), *children]:
        with suppress(psutil.NoSuchProcess):
            sockets += each.net_connections()
    process.send_signal(signal.SIGINT)
    output = process.communicate(timeout=120)[0]

    assert sum(each.status == psutil.CONN_LISTEN for each in sockets) > 4
    hosts = {ip_address(end.ip) for each in sockets for end in (each.laddr, each.raddr) if end}
    assert all((getattr(host, "ipv4_mapped", None) or host).is_loopback for host in hosts), hosts
    assert process.returncode == 130 and "Traceback" not in output, output
    wait_until(lambda: all(map(has_ended, children)))
    assert [each.info.status for each in mlflow_runs(project)[1]] == ["KILLED"]
    assert not project.model("a").exists()


def test_a_dead_worker_gives_one_message(root):
    write_params(root, experiments={"a": experiment(train={"epochs": 9999}, workers=2)})
    process, children = start_training(root, "a")
    alive = [each for each in children if not has_ended(each)]
    next(each for each in alive if "RayTrainWorker" in " ".join(each.cmdline())).kill()
    output = process.communicate(timeout=120)[0]
    assert process.returncode == 1 and "Traceback" not in output, output
    assert "A Ray worker died" in output
    shutil.rmtree(output.rpartition("logs are in ")[2].partition("/session_latest")[0])
