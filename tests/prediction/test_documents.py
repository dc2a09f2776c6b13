"""The tasks whose predictions are JSON, and fine-tuning from a copied model folder."""

import csv
import json
import shutil

import numpy as np
import pytest

import pointflow
from pointflow.data.formats import Cloud
from pointflow.data.frames.box_file import read_boxes
from pointflow.data.shapes import completed
from pointflow.errors import InputError
from pointflow.stages.ingest import ingest
from pointflow.stages.plan import plan
from pointflow.stages.predict import predict
from pointflow.stages.train import train
from tests.detectors import entry, frames_project
from tests.images import TINY_DETR, picture, write_coco
from tests.projects import experiment, write_params


@pytest.fixture(scope="module")
def classifier(ingested, tmp_path_factory):
    root = shutil.copytree(ingested, tmp_path_factory.mktemp("shapes") / "project")
    train(project := write_params(root, experiments={"e": experiment(train={"epochs": 1})}), "e")
    return shutil.copytree(project.model("e"), root.parent / "copied model")


def test_shapes_get_a_document_each_and_one_table(classifier, ingested, tmp_path):
    meshes = sorted(ingested.glob("data/raw/furniture/*/test/*.off"))[::9]
    (tmp_path / "in").mkdir()
    for mesh, name in zip(meshes, ["=1+1.off", "a.OFF", "b.off"], strict=True):
        shutil.copy(mesh, tmp_path / "in" / name)
    predict(None, classifier, [tmp_path / "in"], tmp_path / "out")
    with (tmp_path / "out" / "predictions.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["file"] for row in rows] == ["'=1+1.off", "a.OFF", "b.off"]
    for mesh, row in zip(meshes, rows, strict=True):
        expected = pointflow.load(classifier).predict(mesh)
        document = json.loads(
            (tmp_path / "out" / f"{row['file'].lstrip(chr(39))}.json").read_text()
        )
        assert document["probabilities"] == pytest.approx(expected.probabilities)
        assert document["label"] == row["label"] == expected.label
    with pytest.raises(InputError, match="classification model has no option `confidence`"):
        predict(None, classifier, meshes[:1], tmp_path / "out", confidence=0.5)


def test_a_scanned_shape_loses_its_gaps_and_gains_outward_normals():
    sphere = np.random.default_rng(0).normal(size=(2000, 3))
    sphere /= np.linalg.norm(sphere, axis=1, keepdims=True)
    found = completed(Cloud(np.insert(sphere + 1e6, 5, np.nan, axis=0)), normals=True)
    assert (found.attributes["normal"] * sphere).sum(axis=1).min() > 0.98


def test_frames_get_boxes_that_read_back_as_labels(root, tmp_path):
    train(project := frames_project(root, e=entry(train={"epochs": 1, "batch": 4})), "e")
    frame = next(root.glob("data/raw/frames/**/depth")).parent
    predict(None, project.model("e"), [frame.parent], tmp_path / "out", confidence=0.0)
    boxes, labels, _ = read_boxes(tmp_path / "out" / f"{frame.name}.json")
    expected = pointflow.load(project.model("e")).predict(frame, confidence=0.0)
    assert labels == expected.labels != []
    np.testing.assert_allclose(boxes[:, :6], expected.boxes[:, :6], atol=1e-5)


def test_images_get_their_boxes(root, tmp_path):
    write_coco(root / "raw" / "train.json", root / "raw" / "train")
    recipe = {"dataset": "d", "model": TINY_DETR, "resize": {"short": 48}}
    recipe["train"] = {"epochs": 1, "validation": 0}
    datasets = {"d": {"format": "coco", "path": "raw"}}
    ingest(project := write_params(root, datasets=datasets, experiments={"e": recipe}), "d")
    train(project, "e")
    picture().save(photo := tmp_path / "photo.PNG")
    predict(None, project.model("e"), [photo], tmp_path / "out", confidence=0.0)
    boxes = json.loads((tmp_path / "out" / "photo.PNG.json").read_text())["boxes"]
    expected = pointflow.load(project.model("e")).predict(photo, threshold=0.0)
    assert [box["label"] for box in boxes] == expected.labels != []
    np.testing.assert_allclose([box["corners"] for box in boxes], expected.boxes)


def test_a_model_folder_from_anywhere_is_fine_tuned(classifier, root):
    recipe = {"dataset": "furniture", "start_from": str(classifier), "leave_out": ["bed"]}
    project = write_params(root, experiments={"e": recipe | {"train": {"epochs": 0}}})
    plan(project)
    assert "start_from" in json.loads((root / "plan" / "train" / "e.json").read_text())
    train(project, "e")
    mesh = next(root.glob("data/raw/furniture/chair/test/*.off"))
    old, new = (pointflow.load(each) for each in (classifier, project.model("e")))
    old.task.facts["temperature"] = new.task.facts["temperature"] = 1.0
    before, after = (each.predict(mesh).probabilities for each in (old, new))
    rest = 1 - before.pop("bed")
    assert after == pytest.approx({name: share / rest for name, share in before.items()}, rel=1e-4)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"start_from": "nowhere"}, "nowhere is no model folder"),
        ({"start_from": "runs/a/model"}, "Use `followups`"),
        ({"model": "pointnet2"}, "model.name: must be pointnet"),
        ({"task": "segmentation"}, "task: must be classification"),
        ({"task": "zero_shot"}, "follows a classifier of this project"),
        ({"start_from": "theirs"}, "would import and run os:system"),
    ],
)
def test_a_folder_that_cannot_be_started_from_is_refused(classifier, tmp_path, keys, message):
    card = json.loads((classifier / "model.json").read_text())
    card["settings"]["model"] = {"name": "os:system"}
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs" / "model.json").write_text(json.dumps(card))
    recipe = {"dataset": "furniture", "start_from": str(classifier)} | keys
    with pytest.raises(InputError, match=message):
        plan(write_params(tmp_path, experiments={"e": recipe}))
