"""Workers on one machine, started as users start them."""

import json
import re
import shutil
import signal
from contextlib import suppress
from ipaddress import ip_address

import psutil
import pytest
import torch
from safetensors import safe_open

from pointflow.stages.evaluate import evaluate
from pointflow.stages.train import train
from pointflow.training.jobs import initial_model
from pointflow.training.model_folder import SavedModel
from tests.projects import TINY_MODELS, experiment, mlflow_runs, run, wait_until, write_params
from tests.runtime.breaking import (
    EPOCHS,
    FRAGILE,
    add_fragile_module,
    assert_unbroken,
    await_dawdling,
    weights,
)
from tests.runtime.machines import Machine, require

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
    assert one | {"costs": None} == two | {"costs": None}
    assert sum(scores["samples"] for scores in two["seeds"][0]["per_class"].values()) == 27


def test_a_map_s_workers_keep_to_their_share_of_the_machine(root):
    script = (
        "import os; from pointflow.runtime.parallel import parallel_map; "
        "names = ['OMP_NUM_THREADS', 'CUDA_VISIBLE_DEVICES']; "
        "print(list(parallel_map(None, os.getenv, names, [1, 1], workers=2)))"
    )
    output = run(root, f'python -c "{script}"', OMP_NUM_THREADS="6", CUDA_VISIBLE_DEVICES="0")
    assert "['3', '']" in output


@pytest.fixture
def machine(root):
    require("strace", "ss")
    add_fragile_module(root)
    with Machine() as machine:
        (machine.disk / "dawdle").touch()
        yield machine


def saved_step(root):
    [file] = root.glob(".pointflow/checkpoints/*/*/seed-0.safetensors")
    with safe_open(file, "pt") as checkpoint:
        return json.loads(checkpoint.metadata()["position"])["step"]


def test_one_worker_outlives_ctrl_c_a_kill_as_it_saves_and_a_full_disk(root, machine):
    project = write_params(root, experiments={"broken": FRAGILE, "unbroken": FRAGILE})
    await_dawdling(command := machine.start("pointflow train broken", root), [machine])
    command.send(signal.SIGINT)
    command.finish(130)
    step = saved_step(root)
    assert step >= 7  # The last epoch ended at 4.

    (machine.disk / "dawdle").unlink()
    (machine.disk / "die-writing").touch()
    machine.run("pointflow train broken", root, code=-signal.SIGKILL)
    assert [each.stat().st_size for each in project.checkpoints.rglob(".*.partial")] == [999]
    assert saved_step(root) == step

    # A disk that holds the checkpoint, and has no room for another.
    [folder] = project.checkpoints.glob("broken/*/")
    size = (folder / "seed-0.safetensors").stat().st_size * 3 // 2
    output = machine.run(
        f"cp -r {folder} /dev/shm/kept && mount -t tmpfs -o size={size} small {folder} && "
        f"cp /dev/shm/kept/* {folder} && ! pointflow train broken && "
        f"diff -r --exclude=*.partial {folder} /dev/shm/kept && umount {folder}",
        root,
    )
    assert "seed-0.safetensors: the disk is full" in output and "Traceback" not in output

    machine.run("pointflow train broken && pointflow train unbroken", root)
    assert_unbroken(project, "broken", "unbroken")


def test_a_local_team_stays_on_loopback_stops_cleanly_and_resumes_as_one_worker(root, machine):
    """The machine has a second address, and a route that leads nowhere, to tempt Ray."""
    machine.run(
        "ip link add eth0 type veth peer name nowhere && ip address add 10.9.0.1/24 dev eth0 && "
        "ip link set eth0 up && ip link set nowhere up && ip route add default via 10.9.0.2"
    )
    project = write_params(root, experiments={"a": FRAGILE}, runtime={"workers": 2})
    trace = "strace -f --seccomp-bpf -qq -e trace=connect,sendto,sendmmsg -s 0 -o trace"
    command = machine.start(f"{trace} pointflow train a", root, GLOO_SOCKET_IFNAME="eth0")
    await_dawdling(command, [machine])
    listening = [line.split()[4] for line in machine.run("ss -Hltun").splitlines()]
    machine.processes("ray::Worker")[0].kill()
    command.wait_for(lambda: "A worker died" in command.output)
    await_dawdling(command, [machine])
    for process in set(machine.processes()) - set(machine.processes("strace")):
        with suppress(psutil.NoSuchProcess):
            process.terminate()  # all of them, as Slurm does
    assert "Traceback" not in command.finish(143)
    wait_until(lambda: not machine.processes())
    assert saved_step(root) >= 4 + 7
    assert [each.info.status for each in mlflow_runs(project)[1]] == ["KILLED"]
    assert not project.model("a").exists()

    address = r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"'
    hosts = re.findall(address, (root / "trace").read_text())
    assert len(hosts) > 10 and len(listening) > 4
    for host in {*hosts, *(each.rpartition(":")[0].strip("[]") for each in listening)}:
        assert ip_address(host.removeprefix("::ffff:")).is_loopback, host

    (machine.disk / "dawdle").unlink()
    write_params(root, experiments={"a": FRAGILE}, runtime={"workers": 1})
    assert "resuming after epoch" in machine.run("pointflow train a", root)
    client, [finished] = mlflow_runs(project)
    history = client.get_metric_history(finished.info.run_id, "loss")
    assert sorted(each.step for each in history) == list(range(1, EPOCHS + 1))
