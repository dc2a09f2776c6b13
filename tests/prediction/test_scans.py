"""Scans on a grid, and a model that is right only where it sees a point's four neighbours."""

import os
import shutil

import laspy
import numpy as np
import pyproj
import pytest
import torch
from torch import nn

import pointflow
from pointflow.data.formats import Cloud
from pointflow.data.scans import blocks
from pointflow.errors import InputError
from pointflow.prediction import files
from pointflow.records import ModelCard
from pointflow.stages.ingest import ingest
from pointflow.stages.predict import predict
from pointflow.stages.train import train
from tests.projects import REPOSITORY, run, write_params

OWN, EDGE, INNER = f"{__name__}:Surrounded", 2, 40
CORNER = np.array([770_000, 6_277_500, 30])


class Surrounded(nn.Module):
    def __init__(self, classes, features, voxel):
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(classes))

    def forward(self, clouds):
        parts = clouds.xyz.split(clouds.offsets.diff().tolist())
        near = torch.cat([(torch.cdist(xyz, xyz) < 1.2).sum(dim=1) for xyz in parts])
        return 20 * torch.stack([near < 5, near >= 5], dim=1) + self.bias


def grid(side):
    """Shuffled points a metre apart, and their classes."""
    xy = np.random.default_rng(0).permutation(np.indices((side, side)).reshape(2, -1).T)
    inner = ((xy > 0) & (xy < side - 1)).all(axis=1)
    return np.c_[xy, np.zeros(len(xy))], np.where(inner, INNER, EDGE)


def write_las(path, xyz, classes=0, intensity=500, point_format=6, crs=None):
    header = laspy.LasHeader(point_format=point_format)
    header.offsets, header.scales = CORNER, [0.001] * 3
    if crs:
        header.add_crs(pyproj.CRS(crs))
    las = laspy.LasData(header)
    las.xyz = xyz + CORNER
    las.classification = np.broadcast_to(classes, len(xyz))
    las.intensity = intensity + np.arange(len(xyz)) % 50 * (intensity > 0)
    path.parent.mkdir(parents=True, exist_ok=True)
    las.write(path)
    return path


@pytest.fixture(scope="module")
def model(ingested, tmp_path_factory):
    root = shutil.copytree(ingested, tmp_path_factory.mktemp("scans") / "project")
    write_las(root / "raw" / "a.las", *grid(30))
    dataset = {"format": "scans", "path": "raw", "unit": "m", "features": ["intensity"]}
    recipe = {"dataset": "d", "model": OWN, "sampling": {"voxel": 0.3, "points": 512}}
    recipe["train"] = {"epochs": 1, "validation": 0}
    project = write_params(root, generated={}, datasets={"d": dataset}, experiments={"e": recipe})
    ingest(project, "d")
    train(project, "e")
    return project.model("e")


@pytest.fixture
def label(model, tmp_path):
    return lambda *inputs, out=tmp_path / "out": predict(None, model, inputs, out, allow=[OWN])


@pytest.mark.parametrize("block_points", [2**22, 4000])
def test_no_seam_shows_between_blocks_or_patches(label, tmp_path, monkeypatch, block_points):
    monkeypatch.setattr(blocks, "BLOCK_POINTS", block_points)
    xyz, truth = grid(140)
    source = write_las(tmp_path / "새 scan.LAZ", xyz)
    label(source)
    found = laspy.read(tmp_path / "out" / "새 scan.LAZ")
    np.testing.assert_array_equal(found.classification, truth)
    np.testing.assert_array_equal(found.xyz, laspy.read(source).xyz)
    assert found.confidence.min() > 0.5
    assert sorted(each.name for each in (tmp_path / "out").iterdir())[1:] == ["새 scan.LAZ"]


def test_points_with_no_place_keep_their_rows(model, label, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(blocks, "BLOCK_POINTS", 600)
    xyz, truth = grid(40)
    table = np.insert(np.c_[xyz, np.full(len(xyz), 500)], [0, 700, 700], np.nan, axis=0)
    np.savetxt(source := tmp_path / "a.txt", table, header="x y z intensity")
    label(source)
    expected = np.insert(truth, [0, 700, 700], -1)
    written = pointflow.read(tmp_path / "out" / "a.txt")
    np.testing.assert_array_equal(written.attributes["label"], expected)
    assert "NaN or infinite coordinate: 3" in capsys.readouterr().out
    np.testing.assert_array_equal(
        pointflow.load(model, allow=[OWN]).predict(source).codes, expected
    )


@pytest.mark.parametrize("block_points", [2**22, 300])
def test_an_organised_scan_that_is_mostly_sky_is_labelled(model, monkeypatch, block_points):
    monkeypatch.setattr(blocks, "BLOCK_POINTS", block_points)
    xyz, truth = grid(20)
    xyz = np.concatenate([np.full((900, 3), np.nan), xyz])
    cloud = Cloud(xyz, {"Intensity": [0] * 900 + [500] * 400})
    found = pointflow.load(model, allow=[OWN]).predict(cloud)
    np.testing.assert_array_equal(found.codes, [-1] * 900 + [*truth])


def test_slips_in_the_arguments_are_named(model):
    for near in (model.parent, model / "model.json"):
        with pytest.raises(InputError, match=f"Did you mean {model}"):
            pointflow.load(near)
    with pytest.raises(InputError, match=r"is a file\. Name a model folder first"):
        pointflow.load(__file__)
    for cloud, message in [
        (Cloud(np.ones((9, 4))), r"must be \(N, 3\) numbers"),
        (Cloud(np.ones((9, 3)), {"intensity": np.ones(10)}), "a row for each of the 9 points"),
    ]:
        with pytest.raises(InputError, match=message):
            pointflow.load(model, allow=[OWN]).predict(cloud)


def test_a_scan_in_feet_is_read_in_feet(label, tmp_path):
    xyz, truth = grid(20)
    label(write_las(tmp_path / "a.las", xyz * 3937 / 1200, crs="EPSG:2263"))
    np.testing.assert_array_equal(laspy.read(tmp_path / "out" / "a.las").classification, truth)


def test_with_no_epochs_a_fine_tuned_model_sees_what_its_parent_saw(root):
    write_las(root / "theirs" / "a.las", *grid(30))
    write_las(root / "ours" / "a.las", 3 * grid(20)[0], grid(20)[1], intensity=900)
    datasets = {name: {"format": "scans", "path": name} for name in ("theirs", "ours")}
    model = {"name": "pointnet2", "widths": [[8]], "decoder": [[8]], "head": [8]}
    parent = {"dataset": "theirs", "model": model, "train": {"epochs": 1, "validation": 0}}
    parent["sampling"] = {"points": 64, "inputs": ["intensity", "offset"]}
    project = write_params(root, generated={}, datasets=datasets, experiments={"e": parent})
    ingest(project, "theirs")
    train(project, "e")
    shutil.move(project.model("e"), root / "parent")
    child = {"dataset": "ours", "start_from": "parent", "train": {"epochs": 0}}
    project = write_params(root, generated={}, datasets=datasets, experiments={"e": child})
    ingest(project, "ours")
    train(project, "e")
    old, new = (
        pointflow.load(each).predict(root / "theirs" / "a.las")
        for each in (root / "parent", project.model("e"))
    )
    np.testing.assert_allclose(new.confidence, old.confidence, atol=1e-6)


def test_a_code_that_does_not_fit_is_refused_before_any_work(label, tmp_path):
    write_las(tmp_path / "in" / "a.las", grid(9)[0])
    write_las(tmp_path / "in" / "b.las", grid(9)[0], point_format=1)
    with pytest.raises(InputError, match=r"b\.las: LAS point format 1 .* not 40"):
        label(tmp_path / "in")
    assert not (tmp_path / "out").exists()


def test_a_bad_file_is_named_and_the_others_are_labelled(label, tmp_path):
    for name, intensity in [("dark", 0), ("good", 500), ("other scale", 40_000)]:
        write_las(tmp_path / "in" / f"{name}.las", grid(9)[0], intensity=intensity)
    np.savetxt(tmp_path / "in" / "bare.xyz", grid(9)[0])
    with pytest.raises(InputError) as raised:
        label(tmp_path / "in")
    heading, bare, dark, scale = str(raised.value).splitlines()
    assert heading == "3 of 4 inputs were not labelled."
    assert "bare.xyz lacks the feature `intensity`" in bare and "(found: x, y, z)" in bare
    assert "dark.las lacks the feature `intensity`: its intensity is all zero" in dark
    assert "other scale.las has intensities around 4e+04" in scale
    assert {each.name for each in (tmp_path / "out").iterdir()} == {".pointflow", "good.las"}


def test_a_rerun_labels_only_what_is_new_changed_or_gone(label, tmp_path, monkeypatch):
    folder, labelled, call = tmp_path / "in", [], files.Labeller.__call__
    monkeypatch.setattr(
        files.Labeller,
        "__call__",
        lambda self, work: labelled.append(work.source.name) or call(self, work),
    )
    for name in ("same", "changed", "gone", "corrected"):
        write_las(folder / "deep" / f"{name}.las", grid(9)[0])
    label(folder, out=folder / "out")
    labelled.clear()
    write_las(folder / "new.las", grid(9)[0])
    write_las(folder / "deep" / "changed.las", grid(10)[0])
    (folder / "out" / "deep" / "gone.las").unlink()
    corrected = write_las(folder / "out" / "deep" / "corrected.las", grid(9)[0], 6)
    label(folder, out=folder / "out")
    assert labelled == ["changed.las", "gone.las", "new.las"]
    assert len(laspy.read(folder / "out" / "deep" / "changed.las")) == 100

    os.utime(folder / "deep" / "corrected.las", ns=(0, 0))
    with pytest.raises(InputError, match=r"corrected\.las has changed since it was labelled"):
        label(folder, out=folder / "out")
    assert set(laspy.read(corrected).classification) == {6}


def test_a_rerun_notices_the_same_weights_with_other_settings(model, tmp_path, capsys):
    def is_skipped():
        predict(None, model, [scan], tmp_path / "out", allow=[OWN])
        return "Labelled already" in capsys.readouterr().out

    model, scan = shutil.copytree(model, tmp_path / "model"), tmp_path / "a.las"
    write_las(scan, grid(9)[0])
    assert not is_skipped() and is_skipped()
    card = ModelCard.read(model)
    card.settings["sampling"]["points"] = 256
    card.write(model)
    assert not is_skipped()


def test_nothing_of_the_users_is_overwritten(label, tmp_path):
    first, second = (
        write_las(tmp_path / each / "a.las", grid(8 + len(each))[0]) for each in ("x", "yy")
    )
    shouted = write_las(tmp_path / "z" / "A.LAS", grid(8)[0])
    before = first.read_bytes(), second.read_bytes()
    (tmp_path / "link").symlink_to(first.parent)
    for inputs, out, message in [
        ([first], first.parent, "is an input"),
        ([first], tmp_path / "link", "is an input"),
        ([first.parent], first.parent, "is also an input"),
        ([first], second.parent, r"a\.las exists already"),
        ([first, second], tmp_path / "out", "would both be written"),
        ([first, shouted], tmp_path / "out", "would both be written"),
        ([first], second, "is a file"),
    ]:
        with pytest.raises(InputError, match=message):
            label(*inputs, out=out)
    label(first)
    with pytest.raises(InputError, match=r"holds the labels of .*x/a\.las"):
        label(second)
    assert (first.read_bytes(), second.read_bytes()) == before


@pytest.mark.slow
def test_files_spread_over_ray_workers(model, tmp_path):
    for side in (9, 10, 11):
        write_las(tmp_path / "in" / f"{side}.laz", grid(side)[0])
    command = f"pointflow predict {model} in --out out --workers 2"
    assert "If you trust it" in run(tmp_path, command, code=1)
    run(tmp_path, f"{command} --allow {OWN}", PYTHONPATH=str(REPOSITORY))
    for side in (9, 10, 11):
        found = laspy.read(tmp_path / "out" / f"{side}.laz")
        np.testing.assert_array_equal(found.classification, grid(side)[1])
