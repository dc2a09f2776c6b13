import json
import shutil
import subprocess
import sys

import laspy
import numpy as np
import pytest
from PIL import Image

from pointflow.data.inspection import geometry, points
from pointflow.errors import InputError
from pointflow.records import ModelCard, Run
from pointflow.stages.inspect import inspect
from pointflow.storage import file_digest
from tests.rgbd import CRATE, write_json, write_wall


@pytest.fixture
def summary(capsys):
    def run(path, refused=False):
        capsys.readouterr()
        if refused:
            with pytest.raises(InputError):
                inspect(path, as_json=True)
        else:
            inspect(path, as_json=True)
        return json.loads(capsys.readouterr().out, parse_constant=pytest.fail)

    return run


def by(key, rows, value):
    return {row[key]: row[value] for row in rows}


def grid(side):
    return np.c_[np.indices((side, side)).reshape(2, -1).T / 2, np.zeros(side**2)]


def write_flawed(path):
    xyz = np.r_[grid(20), grid(20)[:3], [[np.nan, 0, 0], [0, np.inf, 0], [0, 0, 900]]]
    table = np.c_[xyz, np.arange(406) < 100, np.zeros(406), np.full(406, np.nan)]
    np.savetxt(path, table, delimiter=",", header="x,y,z,label,intensity,error", comments="")
    return path


def test_each_flaw_of_a_cloud_is_counted(tmp_path, summary):
    found = summary(write_flawed(tmp_path / "a.csv"))
    assert (found["kind"], found["points"], found["spacing"]["nearest"]) == ("points", 406, 0.5)
    assert by("axis", found["extent"], "max") == {"x": 9.5, "y": 9.5, "z": 900}
    assert by("code", found["classes"], "points") == {0: 306, 1: 100}
    assert by("name", found["attributes"], "max") == {"label": 1, "intensity": 0, "error": None}
    assert [line.partition(", in ")[0] for line in found["problems"]] == [
        "Points with a NaN or infinite coordinate: 2",
        "Points at exactly the place of another: 3",
        "Points far from the rest: 1",
        "Files whose `intensity` is all zero: 1",
        "NaN or infinite values of `error`: 406.",
    ]


def test_a_shuffled_scan_read_in_runs_keeps_its_spacing_and_strays(tmp_path, summary, monkeypatch):
    monkeypatch.setattr(points, "RUN", 10_000)
    monkeypatch.setattr(geometry, "_KEPT", 30_000)
    monkeypatch.setattr(geometry, "_PATCH_SIDE", 16)
    scan = laspy.create(point_format=1)
    scan.xyz = np.random.default_rng(0).permutation(np.r_[grid(300), [[-900, 0, 0]] * 2])
    scan.write(tmp_path / "a.las")
    found = summary(tmp_path / "a.las")
    assert found["points"] == 90_002
    assert found["spacing"] == {"nearest": 0.5, "surface": pytest.approx(0.5, rel=0.05)}
    assert any(line.startswith("Points far from the rest: 2,") for line in found["problems"])


def test_real_lidar_is_summed_up_as_laspy_reads_it(real_data, summary):
    scans = [laspy.read(path) for path in sorted((real_data / "lidar/test").iterdir())]
    whole = summary(real_data / "lidar/test")
    found, codes = whole["point_files"], np.concatenate([scan.classification for scan in scans])
    assert by("code", found["classes"], "points") == dict(np.transpose(np.unique_counts(codes)))
    assert by("code", found["classes"], "name")[2] == "ground"
    assert by("axis", found["extent"], "min")["y"] == min(scan.y.min() for scan in scans)
    assert by("epsg", found["crs"], "unit") == {"EPSG:2154": "metre"}
    assert any("`colour` is all zero: 2," in line for line in whole["problems"])


def test_a_folder_is_summed_up_despite_its_unreadable_files(tmp_path, summary):
    write_flawed(tmp_path / "a.csv")
    np.save(tmp_path / "b.npy", grid(4))
    Image.new("RGB", (5, 3), (1, 2, 3)).save(tmp_path / "c.PNG")
    for name in ("empty.ply", "empty.jpg", "README.txt"):
        (tmp_path / name).touch()
    found = summary(tmp_path, refused=True)
    assert (found["files"], found["unreadable"], found["point_files"]["points"]) == (6, 2, 422)
    assert found["images"]["sizes"] == [{"width": 5, "height": 3, "images": 1}]
    assert "empty.ply" in found["problems"][0] and "empty.jpg" in found["problems"][1]
    assert "Points in files that have no `label`, `intensity`, `error`: 16." in found["problems"]


@pytest.mark.parametrize("name", ["absent.laz", "empty.laz", "empty.json", "empty.png", "a.doc"])
def test_a_refusal_is_json_too(tmp_path, summary, name):
    if "absent" not in name:
        (tmp_path / name).touch()
    assert name in summary(tmp_path / name, refused=True)["problems"][0]


def test_frames_are_read_as_ingest_reads_them(tmp_path, summary):
    one = summary(write_wall(tmp_path / "1.json"))
    assert (one["kind"], one["points"], one["problems"]) == ("frame", 32 * 24, [])
    assert by("axis", one["extent"], "min") == {"depth": 2, "x": -1.6, "y": 2, "z": -1.1}
    write_wall(tmp_path / "2.json", boxes=[])
    write_wall(tmp_path / "3.json", boxes=None)
    found = summary(tmp_path)
    assert (found["frames"]["frames"], found["frames"]["frames_with_no_object"]) == (3, 1)
    assert found["frames"]["classes"] == [
        {"name": "crate", "boxes": 1, "length": 0.6, "width": 0.4, "height": 0.5}
    ]
    unlabelled, refusal = found["problems"]
    assert "3.json" in unlabelled and "under two recordings" in refusal and not found["images"]
    assert summary(write_json(tmp_path / "found.json", {"boxes": [CRATE] * 2}))["boxes"] == 2


def test_shards_are_counted_by_class_and_checked(root, summary):
    folder = root / "data/shards/furniture"
    found = summary(folder)
    for split in ("train", "test"):
        files = root.glob(f"data/raw/furniture/*/{split}/*.off")
        names, counts = np.unique_counts([file.parent.parent.name for file in files])
        assert by("name", found["classes"], split) == dict(zip(names, counts, strict=True))
    assert by("name", found["attributes"], "type")["xyz"] == "float32 x 3"
    shutil.copy(folder / "manifest.json", folder / "00000.arrow")
    assert "00000.arrow is damaged" in summary(folder, refused=True)["problems"][0]


def test_a_model_is_checked_with_neither_its_code_nor_torch(tmp_path):
    (weights := tmp_path / "seed-0.safetensors").write_bytes(b"weights")
    runs = [
        Run(id="a", seed=seed, started_ms=0, weights_sha256=file_digest(weights)) for seed in (0, 1)
    ]
    facts = {"classes": ["ground"], "scans": {"codes": [2]}}
    card = {"name": "m", "generated": False, "parameters": 7, "provenance": {}, "facts": facts}
    ModelCard(**card, settings={"model": {"name": "absent:Net"}}, runs=runs).write(tmp_path)
    code = "import sys; sys.modules['torch'] = None; from pointflow.cli import main; main()"
    command = [sys.executable, "-c", code, "inspect", tmp_path, "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    found = json.loads(done.stdout)
    assert (found["model"], found["classes"]) == ("absent:Net", [{"name": "ground", "code": 2}])
    assert done.returncode == found["unreadable"] == 1 and "Traceback" not in done.stderr
    assert "seed-1.safetensors is missing" in found["problems"][0]


def test_users_text_is_printed_as_text(tmp_path, capsys):
    inspect(write_flawed(tmp_path / "[red]점 :x:\x1b[2J.csv"), as_json=False)
    shown = capsys.readouterr().out
    assert "[red]점 :x:\\x1b[2J.csv: points" in shown and "\x1b" not in shown
    assert ["label", "0", "306", "75.37"] in map(str.split, shown.splitlines())
