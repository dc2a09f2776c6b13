"""Tiny projects, for tests that run stages."""

import atexit
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from ruamel.yaml import YAML

from pointflow.config.project import Project
from pointflow.runtime.tracking.store import find_store

REPOSITORY = Path(__file__).parent.parent

TINY_MODELS = {
    "pointnet": {
        "name": "pointnet",
        "point_widths": [8],
        "global_widths": [32],
        "transform_widths": [8],
        "transform_head": [8],
        "head": [16],
    },
    "pointnet2": {
        "name": "pointnet2",
        "levels": [
            {"centres": 16, "scales": [{"radius": 0.5, "neighbours": 8, "widths": [16]}]},
            {"centres": 4, "scales": [{"radius": 0.9, "neighbours": 8, "widths": [16]}]},
        ],
        "global_widths": [32],
        "head": [16],
    },
    "point_transformer": {"name": "point_transformer", "widths": [8, 16, 32], "head": [16]},
    "point_transformer_v3": {
        "name": "point_transformer_v3",
        "voxel": 0.1,
        "widths": [8, 32],
        "attention": "relative",
        "depths": [1, 1],
        "head_size": 8,
        "patch": 32,
        "head": [16],
    },
}


def experiment(model="pointnet", train=(), **more):
    return {
        "dataset": "furniture",
        "model": TINY_MODELS[model] if isinstance(model, str) else model,
        "train": {"epochs": 2, "batch": 16, "lr": 0.01, **dict(train)},
        **more,
    }


def write_params(root, **sections):
    """72 training and 27 test shapes, unless `sections` say otherwise."""
    params = {
        "generated": {"furniture": {"train": 8, "test": 3}},
        "datasets": {
            "furniture": {"format": "modelnet", "path": "data/raw/furniture", "points": 64}
        },
        "experiments": {},
    }
    YAML(typ="safe").dump(params | sections, root / "params.yaml")
    return Project(root)


def environment(**more):
    """As in a shell with the virtual environment active."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    identity = {
        f"GIT_{role}_{key}": value
        for role in ("AUTHOR", "COMMITTER")
        for key, value in (("NAME", "tests"), ("EMAIL", "tests@example.org"))
    }
    return os.environ | identity | {"PATH": path, "DVC_NO_ANALYTICS": "1", **more}


def run(root, command, code=0, **variables):
    """Runs a shell command, checks its exit code, and returns all that it printed."""
    done = subprocess.run(
        command,
        shell=True,
        cwd=root,
        env=environment(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    assert done.returncode == code, done.stdout
    return done.stdout


def start(root, *arguments, **options):
    command = [sys.executable, "-m", "pointflow", *arguments]
    # Tests that run as a background job would pass on its deafness to Ctrl-C.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(command, cwd=root, env=environment(), text=True, **options)
    atexit.register(process.terminate)  # should its test fail first
    return process


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def mlflow_runs(project):
    uri = find_store(project).uri
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    experiments = [each.experiment_id for each in client.search_experiments()]
    return client, client.search_runs(experiments, "tags.pointflow_run LIKE '%'")
