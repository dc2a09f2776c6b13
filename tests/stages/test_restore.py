"""Restoring a run of a project that has moved on since. tests/pipeline does it under DVC."""

import shutil
import sys

import pytest

from pointflow.config import sources
from pointflow.config.project import Project
from pointflow.data.shards import Shards
from pointflow.errors import InputError
from pointflow.records import ModelCard
from pointflow.stages.compare import compare
from pointflow.stages.evaluate import evaluate
from pointflow.stages.ingest import ingest
from pointflow.stages.restore import restore
from pointflow.stages.train import train
from tests.projects import experiment, mlflow_runs, run, write_params

NET = """
from torch import nn

from pointflow.models.layers import pool


class Net(nn.Module):
    def __init__(self, classes, features):
        super().__init__()
        self.logits = nn.Linear(3, classes)

    def forward(self, clouds):
        return pool(self.logits(clouds.xyz), clouds.offsets, "max")
"""


def params(root, lr=0.03):
    return write_params(
        root,
        experiments={"a": experiment({"name": "restored_net:Net"}), "other": experiment()},
        followups={"b": {"from": "a", "dataset": "furniture", "train": {"epochs": 1, "lr": lr}}},
    )


@pytest.fixture
def project(root, monkeypatch):
    """`b` was trained with settings and code that no commit holds."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (root / "notes.txt").write_text("committed")
    params(root, lr=0.5)
    run(root, "git init && git add notes.txt params.yaml && git commit --message Start")
    (root / "restored_net.py").write_text(NET)
    project = params(root)
    for name in ("a", "b"):
        train(project, name)
    yield project
    del sys.modules["restored_net"]
    sources._roots.cache_clear()


def weights(project):
    return ModelCard.read(project.model("b")).runs[0].weights_sha256


def test_uncommitted_settings_and_code_come_back_and_give_the_same_weights(project, tmp_path):
    (project.root / "restored_net.py").write_text(NET.replace("max", "mean"))
    (project.root / "notes.txt").unlink()
    shutil.rmtree(project.root / ".pointflow/snapshots")  # as for a colleague who shares the store
    restore(params(project.root, lr=0.9), "b", folder := tmp_path / "옛 run")

    assert (folder / "restored_net.py").read_text() == NET
    assert (folder / "notes.txt").read_text() == "committed"
    assert (folder / "pointflow/training/loop.py").is_file()
    restored = Project(folder)
    assert list(restored.params.experiments) == ["a", "b"]
    train(restored, "b")
    assert weights(restored) == weights(project)


def test_what_cannot_be_restored_is_named(project, tmp_path):
    with pytest.raises(InputError, match=r"MLflow has no run `bb`\. Did you mean `b`"):
        restore(project, "bb", tmp_path / "new")
    with pytest.raises(InputError, match="exists already"):
        restore(project, "b", project.root)

    (project.raw / "furniture/bed/train/bed_0001.off").unlink()
    ingest(project, "furniture")
    with pytest.raises(InputError, match=r"not restored:\n  data/shards/furniture \(hash \w+\)"):
        restore(project, "b", tmp_path / "partly")
    assert not (tmp_path / "partly/data/shards/furniture").exists()
    assert (tmp_path / "partly/runs/a/model/model.json").exists()

    for file in (project.root / ".pointflow").rglob("*.zip"):
        file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(InputError, match="snapshot of b is damaged"):
        restore(project, "b", tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_a_run_with_no_snapshot_is_restored_as_far_as_its_hashes_allow(project, ingested, tmp_path):
    evaluate(project, "b")
    # A clone after `dvc pull`: the outputs, and an empty store.
    clone = shutil.copytree(project.root, tmp_path / "clone")
    shutil.rmtree(clone / ".pointflow")
    shutil.copytree(ingested / ".pointflow", clone / ".pointflow")
    trained, project = project, params(clone, lr=0.9)
    compare(project)
    [logged] = mlflow_runs(project)[1]
    restore(project, logged.info.run_id[:8], tmp_path / "whole")
    restored = Project(tmp_path / "whole")
    assert restored.params.experiments["b"].train.lr == 0.03
    assert Shards(restored.shards / "furniture").digest == logged.data.tags["data_hash"]
    assert (restored.root / "restored_net.py").read_text() == NET

    (trained.root / "restored_net.py").write_text(NET.replace("max", "mean"))  # the one imported
    with pytest.raises(InputError, match="Its code, which has changed since"):
        restore(project, "b", tmp_path / "partly")


def test_nothing_is_written_through_a_link_that_the_commit_holds(root, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    write_params(root, experiments={"a": experiment(train={"epochs": 0})})
    for name in ("params.yaml", "data"):
        (root / name).symlink_to((root / name).rename(elsewhere / name))
    run(root, "git init && git add params.yaml data && git commit --message Start")
    train(project := Project(root), "a")
    edited = (root / "params.yaml").read_text() + "\n# A day's work"
    (root / "params.yaml").write_text(edited)
    restore(project, "a", folder := tmp_path / "again")
    assert (elsewhere / "params.yaml").read_text() == edited
    assert folder in (folder / "data/shards/furniture/manifest.json").resolve(strict=True).parents
