"""`pointflow init --data`."""

import json
from dataclasses import replace

import numpy as np
import pyproj
import pytest
from PIL import Image
from ruamel.yaml import YAML

from pointflow.config.datasets import GeneratedSettings
from pointflow.config.project import Project
from pointflow.data.demo.frames import write_frames
from pointflow.data.demo.images import write_images
from pointflow.data.demo.meshes import write_meshes
from pointflow.data.demo.room_scans import write_rooms
from pointflow.data.shards import Shards
from pointflow.errors import InputError
from pointflow.stages import init as stage
from pointflow.stages.ingest import ingest
from pointflow.stages.proposal import propose, scans
from pointflow.stages.proposal.budget import Budget
from tests.data.datasets.test_large_scans import write_sequence, write_tile
from tests.data.datasets.test_scan_folders import write_table
from tests.data.datasets.test_scannet import write_scannet
from tests.projects import run

LAPTOP = Budget(cores=2, gpus=0, free_bytes=10**11)
FEW = GeneratedSettings(train=2, test=1, width=64)


def proposed(data, budget=LAPTOP, **given):
    """The dataset's settings, and the experiment's."""
    params = YAML(typ="safe").load(propose(data, given, budget)[0])
    [dataset] = params["datasets"].values()
    return dataset, params["experiments"]["first"]


def ingested(root, data, budget=LAPTOP):
    (root / "params.yaml").write_text(propose(data, {}, budget)[0] + "runtime: {workers: 1}\n")
    project = Project(root)
    [name] = project.params.datasets
    ingest(project, name)
    return project.params.experiments["first"], Shards(project.shards / name)


def write_own_frames(folder, side=1.0):
    for recording in ("a", "b"):
        (folder / recording).mkdir(parents=True)
        Image.new("RGB", (32, 24)).save(folder / recording / "0.jpg")
        np.save(folder / recording / "0.npy", np.full((24, 32), 2, np.float32))
        box = {"label": "상자 ${a}", "centre": [0, 2, 0], "size": [side] * 3, "yaw": 0}
        frame = {"colour": "0.jpg", "depth": "0.npy", "depth_scale": 1, "gravity": [0, 1, 0]}
        frame |= {"intrinsics": {"fx": 30, "fy": 30, "cx": 16, "cy": 12}, "boxes": [box]}
        (folder / recording / "0.json").write_text(json.dumps(frame))


def write_sites(folder):
    for seed, site in enumerate(("north", "south")):
        write_tile(folder / site / "a.LAZ", 5000, seed)
    (folder / "README.txt").write_text("Flown in May.")


@pytest.mark.parametrize(
    ("write", "format", "task"),
    [
        (write_sites, "scans", "segmentation"),
        (lambda folder: write_meshes(folder, FEW), "shapes", "classification"),
        (write_own_frames, "rgbd", "detection3d"),
        (lambda folder: write_images(folder, FEW), "coco", "detection2d"),
        (lambda folder: write_frames(folder, FEW), "sunrgbd", "detection3d"),
        (lambda folder: write_rooms(folder, FEW), "s3dis", "segmentation"),
        (write_scannet, "scannet", "segmentation"),
    ],
)
def test_each_layout_is_recognised_and_then_ingests(tmp_path, write, format, task):
    (data := tmp_path / "raw").mkdir()
    write(data)
    experiment, shards = ingested(tmp_path, data)
    assert (experiment.dataset, experiment.task) == (format, task) and len(shards.rows("test"))
    assert proposed(data, replace(LAPTOP, gpus=8))[1]["train"]["batch"] > experiment.train.batch


def test_real_lidar_gets_its_six_classes_and_no_blank_colour(real_data):
    dataset, experiment = proposed(real_data / "lidar")
    assert list(dataset["classes"].values()) == [1, 2, 3, 4, 5, 6] and dataset["ignore"] == [64]
    assert dataset["features"] == ["intensity", "returns", "height"] and dataset["unit"] == "m"
    assert 0.25 <= experiment["sampling"]["voxel"] <= 0.35 and "most_points" not in dataset
    assert proposed(real_data / "lidar", ignore=[1])[0]["ignore"] == [1, 64]


def test_the_voxel_follows_the_spacing_in_metres(tmp_path):
    las = write_tile(tmp_path / "a.las")
    voxel = proposed(tmp_path)[1]["sampling"]["voxel"]
    assert voxel == pytest.approx(0.5**0.5, rel=0.25)  # two points in a square metre
    las.header.add_crs(pyproj.CRS("EPSG:2263"))
    las.write(tmp_path / "a.las")
    dataset, experiment = proposed(tmp_path)
    assert dataset["unit"] == "us_ft"
    assert experiment["sampling"]["voxel"] == pytest.approx(0.3048 * voxel, abs=0.01)
    las.header.add_crs(pyproj.CRS("EPSG:2154"))
    las.write(tmp_path / "b.las")
    with pytest.raises(InputError, match="Convert the scans to one unit"):
        proposed(tmp_path)


def test_a_sample_of_a_shuffled_file_misleads_neither_voxel_nor_ingest(tmp_path, monkeypatch):
    for name, value in {"_RUN": 250, "_READ_POINTS": 2000}.items():
        monkeypatch.setattr(scans, name, value)
    las = write_tile(tmp_path / "raw/a.las", 100_000)
    las.classification[-1] = 17
    las.write(tmp_path / "raw/a.las")
    experiment, shards = ingested(tmp_path, tmp_path / "raw")
    assert shards.manifest.classes == ["ground", "building"]
    assert experiment.sampling.voxel < 0.7  # The file's spacing is 0.32, and the sample's 2.2.


def test_a_test_scan_decides_no_class(tmp_path):
    write_tile(tmp_path / "train/a.las")
    write_tile(tmp_path / "test/b.las", classification=np.full(20_000, 9))
    dataset, _ = proposed(tmp_path)
    assert dataset["classes"] == {"ground": 2, "building": 6} and dataset["ignore"] == [9]


def test_a_small_disk_or_little_time_is_met(tmp_path):
    write_tile(tmp_path / "a.las")
    # 26 bytes a point, twice, in half of the space
    assert proposed(tmp_path, replace(LAPTOP, free_bytes=1_040_000))[0]["most_points"] == 10_000
    one, four = (proposed(tmp_path, replace(LAPTOP, minutes=n))[1]["train"] for n in (1, 4))
    assert 4 * one["epochs"] <= four["epochs"] < 4 * (one["epochs"] + 1)


def test_what_would_take_too_long_is_sampled_and_the_rest_trains_in_full(tmp_path, monkeypatch):
    write_tile(tmp_path / "a.las")
    dataset, experiment = proposed(tmp_path)
    assert "most_points" not in dataset and experiment["train"]["epochs"] == 150
    monkeypatch.setattr(scans.formats, "count", lambda path: 10**10)
    monkeypatch.setattr(scans.Segmenter, "most_points", 8_000_000)
    roomy = replace(LAPTOP, free_bytes=10**15)
    assert proposed(tmp_path, roomy)[0]["most_points"] == 10_000_000  # A fifth is for testing.


def test_a_crop_of_dense_points_still_reaches_a_fifth_of_the_scan(tmp_path):
    xyz = np.random.default_rng(0).uniform(0, [5, 5, 0.001], (200_000, 3))
    np.save(tmp_path / "a.npy", np.c_[xyz, xyz[:, 0] > 2])
    voxel = proposed(tmp_path, label="column_4")[1]["sampling"]["voxel"]
    assert 4096 * voxel**2 == pytest.approx(np.pi, rel=0.05)  # a disc of radius 1 m


def test_semantic_kitti_has_its_names(tmp_path):
    write_sequence(tmp_path / "00", 3)
    dataset, _ = proposed(tmp_path)
    assert dataset["classes"] == {"car": [10, 252], "road": [40, 60]} and dataset["ignore"] == [1]


def test_small_objects_get_small_radii(tmp_path):
    write_own_frames(tmp_path, side=0.1)
    _, experiment = proposed(tmp_path)
    assert [level["radius"] for level in experiment["model"]["levels"]] == [0.02, 0.04, 0.08, 0.12]


def test_a_lone_file_of_validation_images_is_divided(tmp_path, real_data):
    # A fifth of the 48 images with boxes, and one of the two without
    assert ingested(tmp_path, real_data / "coco")[1].manifest.counts == {"test": 11, "train": 39}


def test_doubt_asks_for_a_flag(tmp_path):
    for folder in ("a", "b"):
        write_table(tmp_path / folder / "0.csv", kind=np.arange(200) % 2)
    with pytest.raises(InputError, match=r"`kind` .* `--format shapes`, or `--label FIELD`"):
        proposed(tmp_path)
    assert proposed(tmp_path, format="shapes")[0]["format"] == "shapes"
    assert proposed(tmp_path, label="Kind")[0]["classes"] == {"class 0": 0, "class 1": 1}
    with pytest.raises(InputError, match=r"no label field .* `--label VALUE`"):
        proposed(tmp_path / "a")
    with pytest.raises(InputError, match=r"option unit: .* not 'metres'"):
        proposed(tmp_path / "a", unit="metres")


@pytest.mark.parametrize(
    ("scale", "message"), [(100, "units tall.* `--unit`"), ([1e-5, 1e-5, 1], "to be degrees")]
)
def test_scans_that_are_hardly_in_metres_ask_for_a_unit(tmp_path, scale, message):
    xyz = np.random.default_rng(0).uniform(0, [5, 4, 2.5], (2000, 3))
    xyz[xyz[:, 0] > 1, 2] = 0  # mostly floor
    np.savetxt(tmp_path / "a.xyz", np.c_[xyz * scale, xyz[:, 2] > 0])
    with pytest.raises(InputError, match=message):
        proposed(tmp_path, label="column_4")
    assert proposed(tmp_path, label="column_4", unit="cm")[0]["unit"] == "cm"


def test_unlabelled_scans_decide_nothing(tmp_path):
    for number in range(9):
        write_table(tmp_path / f"new/{number}.csv", intensity=np.linspace(0, 1, 200))
    write_tile(tmp_path / "done/a.las", 5000)
    dataset, _ = proposed(tmp_path)
    assert dataset["classes"] == {"ground": 2, "building": 6} and "ignore" not in dataset
    assert dataset["label"] == "classification"


def test_reading_goes_on_while_scans_show_new_classes(tmp_path, monkeypatch):
    monkeypatch.setattr(scans, "_READ_POINTS", 100)
    for number in range(12):
        write_table(tmp_path / f"train/{number}.csv", label=np.resize([1, 2 + number], 600))
    write_table(tmp_path / "test/a.csv", label=[1, 2])
    assert len(proposed(tmp_path)[0]["classes"]) == 13


def test_a_near_miss_of_a_layout_is_named(tmp_path):
    write_meshes(tmp_path / "download/meshes", FEW)
    with pytest.raises(InputError, match=r"shapes in .*meshes\. Give that"):
        proposed(tmp_path / "download")
    write_own_frames(tmp_path / "camera")
    for file in tmp_path.glob("camera/*/0.npy"):
        file.rename(file.with_name("0_depth.npy"))
        file.with_suffix(".json").write_text('{"fx": 30}')
    with pytest.raises(InputError, match="a depth camera's frames"):
        proposed(tmp_path / "camera")


def test_the_pipeline_may_not_write_over_the_users_files(tmp_path):
    write_tile(tmp_path / "data/a.las", 2000)
    with pytest.raises(InputError, match="shards would be part of its own data"):
        stage.init(tmp_path, data=tmp_path / "data")
    write_table(tmp_path / "reports/survey.csv", cost=[1, 2])
    with pytest.raises(InputError, match="reports exists already"):
        stage.init(tmp_path)


def test_a_failure_leaves_nothing_behind(tmp_path, monkeypatch):
    write_tile(tmp_path / "raw/a.las", 2000)
    with pytest.raises(InputError, match="part of its own data"):
        stage.init(tmp_path / "raw/site", data=tmp_path / "raw")
    with pytest.raises(InputError, match="no label field `kind`"):
        stage.init(tmp_path / "new/site", data=tmp_path / "raw", given={"label": "kind"})
    monkeypatch.setattr("sys.executable", "false")  # so `dvc init` fails, after `git init`
    for folder in (tmp_path / "new/site", tmp_path):
        with pytest.raises(InputError, match="dvc init"):
            stage.init(folder, data=tmp_path / "raw")
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.las", "raw"]


@pytest.mark.slow
def test_odd_names_survive_dvc_in_a_copy_of_the_project(tmp_path):
    write_tile(tmp_path / "site" / '스캔 ${x} "a\'s" #1: [b]' / "a.las", 2000)
    classes = """--set 'classes={"${a}": 2, "1.5": 6}'"""
    run(tmp_path, f"pointflow init site --data site/스캔* {classes}")
    assert run(tmp_path / "site", "git status --porcelain") == ""
    run(tmp_path / "site", "dvc exp run --temp ingest && dvc repro ingest")
    assert Shards(tmp_path / "site/data/shards/scans").manifest.classes == ["${a}", "1.5"]
