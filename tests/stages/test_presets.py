import shutil

import laspy
import numpy as np
import pytest
from ruamel.yaml import YAML

from pointflow.config.datasets import GeneratedSettings
from pointflow.config.experiments import SegmentationExperiment
from pointflow.data.demo.frames import write_frames
from pointflow.data.demo.images import write_images
from pointflow.data.demo.meshes import write_meshes
from pointflow.data.shards import Shards
from pointflow.errors import InputError
from pointflow.records import Results
from pointflow.runtime.tracking.mirror import Mirror
from pointflow.stages.evaluate import evaluate
from pointflow.stages.ingest import ingest
from pointflow.stages.init import init
from pointflow.stages.train import train
from tests.data.datasets.test_scannet import write_scannet
from tests.data.datasets.test_scannet_boxes import write_scannet_boxes
from tests.projects import REPOSITORY, write_params
from tests.scenes import terrain
from tests.zero_shot import write_preset_inputs


def test_init_pairs_a_preset_with_the_pipeline_and_overwrites_nothing(tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    init(tmp_path, "modelnet40")
    for made, source in {
        "params.yaml": "pipelines/modelnet40.yaml",
        "dvc.yaml": "dvc.yaml",
    }.items():
        assert (tmp_path / made).read_text() == (REPOSITORY / source).read_text()
    assert (tmp_path / ".gitignore").read_text().startswith("mine\n")
    assert "analytics = false" in (tmp_path / ".dvc/config").read_text()
    with pytest.raises(InputError, match="exists already"):
        init(tmp_path)
    with pytest.raises(InputError, match="Did you mean `modelnet40`"):
        init(tmp_path / "other", "modelnet")


def write_furniture(raw):
    write_meshes(raw, GeneratedSettings(train=1, test=1))


def write_small_rooms(raw):
    for number, area in enumerate(["Area_1", "Area_2", "Area_5"]):
        (folder := raw / area / "office_1/Annotations").mkdir(parents=True)
        for name, part in zip(
            ["floor", "chair"], np.split(terrain(400, number, side=1), 2), strict=True
        ):
            np.savetxt(folder / f"{name}_1.txt", np.c_[part, 200 * part], "%.3f")


def write_lidar(raw):
    for number, split in enumerate(["train", "test"]):
        (raw / split).mkdir(parents=True)
        las = laspy.create(point_format=6)
        las.xyz, las.classification = terrain(600, number, side=8), 1 + np.arange(600) % 6
        las.write(raw / split / "tile.laz")


WRITERS = {
    "modelnet": write_furniture,
    "s3dis": write_small_rooms,
    "scannet": write_scannet,
    "scans": write_lidar,
    "sunrgbd": lambda raw: write_frames(raw, GeneratedSettings(train=2, test=1, width=64)),
    "scannet_boxes": write_scannet_boxes,
    "coco": lambda raw: write_images(raw, GeneratedSettings(train=2, test=1, width=64)),
}


def shorten(recipe, segments):
    """One epoch of one seed, with nothing to download."""
    training, model = recipe.setdefault("train", {}), recipe.get("model")
    training["epochs"], recipe["seeds"] = min(1, training.get("epochs", 1)), 1
    if segments:
        recipe["sampling"]["passes"] = 2
    for key in () if segments else {"votes", "repeats"} & recipe.get("evaluate", {}).keys():
        recipe["evaluate"][key] = 2
    name = model.get("name") if isinstance(model, dict) else model
    if name == "mtc_rcnn":
        model["image"] = model.get("image", {}) | {"pretrained": False}
    if name == "deformable_detr":
        model["pretrained"], recipe["resize"] = False, {"short": 128}


@pytest.mark.slow
@pytest.mark.parametrize("file", sorted(REPOSITORY.glob("pipelines/*")), ids=lambda file: file.stem)
def test_every_recipe_runs_with_its_full_model(root, file, monkeypatch):
    monkeypatch.setattr(Mirror, "show_outputs", lambda *_: None)  # it would copy every model
    preset = YAML(typ="safe").load(file)
    recipes = preset["experiments"] | preset.get("followups", {})
    for recipe in recipes.values():
        shorten(
            recipe,
            preset["datasets"][recipe["dataset"]]["format"] in SegmentationExperiment.formats,
        )
    for dataset in preset["datasets"].values():
        if dataset["format"] == "modelnet" and dataset.get("points", 0) > 1024:
            dataset["points"] = 256
    project = write_params(root, **preset)
    if file.stem.startswith("zero-shot"):
        write_preset_inputs(root)
    for name, dataset in preset["datasets"].items():
        if not (root / dataset["path"]).exists():
            WRITERS[dataset["format"]](root / dataset["path"])
        ingest(project, name)
    for name, recipe in recipes.items():
        train(project, name)
        evaluate(project, name)
        classes = Shards(project.shards / recipe["dataset"]).manifest.classes
        assert set() < Results.read(project.runs / name).seeds[0].per_class.keys() <= set(classes)
    shutil.rmtree(project.runs)  # up to a gigabyte
