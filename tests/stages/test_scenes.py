"""Segmentation, through the stages."""

import json
import shutil
import zipfile

import numpy as np
import pytest

import pointflow
from pointflow.data.formats import Cloud
from pointflow.errors import InputError
from pointflow.records import Results
from pointflow.report.entries import Entry, group_by_seed
from pointflow.stages.evaluate import evaluate
from pointflow.stages.generate import generate
from pointflow.stages.ingest import ingest
from pointflow.stages.submit import submit
from pointflow.stages.train import train
from tests.data.datasets.test_scannet import write_scannet
from tests.projects import mlflow_runs, run, write_params

MODEL = {"name": "point_transformer", "widths": [8, 16], "decoder_depths": [0, 0]}


def trained(root, dataset, rooms=1, **keys):
    sampling = {"voxel": 0.3, "points": 512, "passes": 4} | keys.pop("sampling", {})
    steps = {"epochs": 2, "lr": 0.02, "validation": 0} | keys.pop("train", {})
    recipe = {"dataset": "d", "model": MODEL, "sampling": sampling, "train": steps, **keys}
    project = write_params(
        root,
        generated={"rooms": {"format": "s3dis", "train": rooms, "test": 1}},
        datasets={"d": dataset},
        experiments={"a": recipe, "b": recipe | {"workers": 2}},
    )
    generate(project, "rooms")
    ingest(project, "d")
    train(project, "a")
    return project


ROOMS = {"format": "s3dis", "path": "data/raw/rooms"}


def test_six_folds_pool_every_point_before_dividing(root):
    project = trained(root, ROOMS, rooms=5, cross_validate=True, seeds=6, train={"epochs": 1})
    evaluate(project, "a")
    results = Results.read(root / "runs/a")
    for area, fold in enumerate(results.seeds, start=1):
        files = root.glob(f"data/raw/rooms/**/Area_{area}/*/Annotations/*.txt")
        lines = sum(len(file.read_text().splitlines()) for file in files)
        assert sum(each["points"] for each in fold.per_class.values()) == lines
    classes = [each for fold in results.seeds for each in fold.per_class.values()]
    hits = sum(each.get("accuracy", 0) * each["points"] for each in classes)
    assert results.mean["accuracy"] == pytest.approx(hits / sum(each["points"] for each in classes))
    [row] = group_by_seed([Entry.read(root / "runs/a")])
    assert np.mean([*row.per_class.values()]) == pytest.approx(row.score)
    assert "6 folds pooled" in results.protocol and "miou" not in results.deviation
    assert "<image" in (root / "runs/a/figures/prediction.svg").read_text()
    assert all("per_class/01 floor" in each.data.metrics for each in mlflow_runs(project)[1])


def test_submit_writes_a_line_for_each_vertex(root):
    write_scannet(root / "scannet")
    project = trained(root, {"format": "scannet", "path": "scannet"})
    submit(project, "a")
    with zipfile.ZipFile(root / "runs/a/submission.zip") as archive:
        assert archive.namelist() == ["scene0707_00.txt"]
        ids = list(map(int, archive.read("scene0707_00.txt").splitlines()))
    assert len(ids) == 6 and set(ids) <= {*range(1, 13), 14, 16, 24, 28, 33, 34, 36, 39}

    shutil.rmtree(root / "scannet/scans_test")
    ingest(project, "d")
    with pytest.raises(InputError, match="has no benchmark scans"):
        submit(project, "a")


def test_moving_a_scan_by_6000_km_changes_no_label(root, real_data):
    trained(
        root, {"format": "scans", "path": str(real_data / "lidar/train")}, sampling={"voxel": 1.0}
    )
    model, scan = (
        pointflow.load(root / "runs/a/model"),
        pointflow.read(min(real_data.glob("lidar/test/*"))),
    )
    here = model.predict(scan)
    there = model.predict(Cloud(scan.xyz + np.array([6e6 + 0.37, -6e6, 1234.5]), scan.attributes))
    with pytest.raises(InputError, match="a path or a Cloud, not ndarray"):
        model.predict(scan.xyz)
    assert len(set(here.codes)) > 1
    assert np.array_equal(here.codes, there.codes)
    assert np.array_equal(here.confidence, there.confidence)


@pytest.mark.slow
def test_two_workers_train_within_a_budget_and_score_as_one_does(root):
    project = trained(root, ROOMS, rooms=2, sampling={"budget": 600}, train={"sync_norm": True})
    assert "on 2 x " in run(root, "pointflow train b")
    shutil.rmtree(project.model("b"))
    shutil.copytree(project.model("a"), project.model("b"))
    evaluate(project, "a")
    run(root, "pointflow evaluate b")
    one, two = (json.loads((project.runs / name / "results.json").read_text()) for name in "ab")
    del one["costs"], two["costs"]  # timings
    assert one == two
