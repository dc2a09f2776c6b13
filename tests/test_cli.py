"""Bad input, as a user meets it: one message, no traceback, and nothing lost."""

import sys

import pytest

from tests.projects import experiment, run, write_params


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def refusal(root, command, **variables):
    before = files_of(root)
    output = run(root, f"pointflow {command}", code=1, **variables)
    assert output.startswith("Error: ") and "Traceback" not in output
    assert files_of(root) == before
    return output


def test_misspelt_key(root):
    write_params(root, experiments={"a": experiment(train={"epoch": 3})})
    assert refusal(root, "plan") == (
        "Error: params.yaml: experiments.a.train.epoch: unknown key. Did you mean `epochs`?\n"
    )


@pytest.mark.parametrize("command", ["plan", "ingest furniture"])
def test_missing_folder(root, command):
    write_params(root, datasets={"furniture": {"format": "modelnet", "path": "nowhere"}})
    assert "datasets.furniture.path: nowhere does not exist" in refusal(root, command)


def test_truncated_mesh(root):
    mesh = root / "data/raw/furniture/sofa/test/sofa_0010.off"
    mesh.write_bytes(mesh.read_bytes()[:700])
    output = refusal(root, "ingest furniture", DVC_STAGE="ingest@furniture")
    assert "sofa/test/sofa_0010.off" in output and "`dvc checkout` restores" in output


def test_nan_coordinate(root):
    mesh = root / "data/raw/furniture/bed/train/bed_0002.off"
    lines = mesh.read_text().splitlines()
    lines[4] = "0 nan 0"
    mesh.write_text("\n".join(lines))
    assert "bed_0002.off: point 3 has a coordinate that is NaN" in refusal(root, "ingest furniture")


def test_damaged_shard(root):
    write_params(root, experiments={"a": experiment()})
    shard = root / "data/shards/furniture/00000.arrow"
    content = bytearray(shard.read_bytes())
    content[5000] ^= 1
    shard.write_bytes(content)
    assert "00000.arrow is damaged" in refusal(root, "train a")


def test_unknown_name_and_no_project(root, tmp_path):
    assert "Did you mean `furniture`?" in refusal(root, "ingest furnitur")
    assert "pointflow init" in refusal(tmp_path, "plan")


def test_generating_never_replaces_the_users_own_files(root):
    (root / "data/raw/furniture/.generated").unlink()
    assert "which was not generated" in refusal(root, "plan")
    assert "which was not generated" in refusal(root, "generate furniture")


@pytest.mark.parametrize(
    ("statement", "absent"),
    [
        ("import pointflow.cli", "numpy pydantic torch"),
        ("from pointflow.stages.plan import *; plan(Project())", "numpy torch"),
        ("import pointflow.training.jobs, pointflow.tasks.classification", "ray mlflow dvc open3d"),
    ],
)
def test_heavy_imports_wait(root, statement, absent):
    write_params(root, experiments={"a": experiment()})
    loaded = run(
        root, f"{sys.executable} -c '{statement}; import sys; print(*sys.modules)'"
    ).split()
    assert "pointflow" in loaded and not set(absent.split()) & set(loaded)
