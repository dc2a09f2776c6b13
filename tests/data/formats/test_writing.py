import numpy as np
import pytest

from pointflow.config.datasets import ScanFolderSettings
from pointflow.data.datasets.label_codes import labelled_runs
from pointflow.data.formats import read, write_labelled
from pointflow.errors import InputError


def ply(*names, row):
    properties = "".join(f"property float {name}\n" for name in ("x", "y", "z", *names))
    return f"ply\nformat ascii 1.0\nelement vertex 1\n{properties}end_header\n1 2 3 {row}\n"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (ply("confidence", row="9"), {"original_confidence": 9, "label": 1}),
        (
            ply("scalar_Classification", row="6"),
            {"scalar_original_classification": 6, "scalar_classification": 1},
        ),
        (
            ply("classification", "label", row="0 4"),
            {"classification": 0, "original_label": 4, "label": 1},
        ),
        (
            ply("original_label", "label", row="8 4"),
            {"original_label": 8, "original_label_2": 4, "label": 1},
        ),
    ],
    ids=["a confidence of its own", "CloudCompare", "an empty rival", "labelled before"],
)
def test_training_finds_the_new_labels_and_no_field_is_lost(save, label, content, expected):
    cloud = read(target := label(save(".ply", content)))
    values = {name: column.item() for name, column in cloud.attributes.items()}
    assert values == expected | {"confidence": 0.5}
    assert [run.present for run in labelled_runs(target, ScanFolderSettings())] == [{1: 1}]


def test_a_mesh_becomes_a_ply_that_viewers_can_colour(save, label):
    target = label(save(".off", "COFF 3 1 0\n0.1 0 0 255 0 0\n1 0 0 0 9 0\n0 1 0 0 0 1\n3 0 1 2"))
    assert target.name == "scan.off.ply"
    assert b"property double z\nproperty uchar red\n" in target.read_bytes()


def test_the_input_is_never_overwritten(save, tmp_path):
    path = save(".xyz", "1 2 3")
    (tmp_path / "link").symlink_to(path.parent)
    with pytest.raises(InputError, match="is an input"):
        write_labelled(path, tmp_path / "link" / path.name, np.ones(1, int), np.ones(1))
    assert path.read_text() == "1 2 3"


def test_there_must_be_a_code_for_each_point(save, tmp_path):
    with pytest.raises(ValueError, match="codes"):
        write_labelled(save(".xyz", "1 2 3"), tmp_path / "out.xyz", np.ones(2, int), np.ones(2))
    assert not list(tmp_path.iterdir())
