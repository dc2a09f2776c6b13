import struct

import numpy as np
import pytest

from pointflow.data.formats import check_codes, count, read, write_labelled
from pointflow.errors import InputError

SCAN = struct.pack("<8f", 1.5, -2, 3, 0.25, 4, 5, -6, 0)
LABELS = struct.pack("<2I", 7 << 16 | 252, 40)  # A moving car, the seventh, and road.


@pytest.fixture
def scan(tmp_path):
    for name, content in [("velodyne/01.bin", SCAN), ("labels/01.label", LABELS)]:
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(content)
    return tmp_path / "velodyne/01.bin"


def attributes(path):
    return {name: values.tolist() for name, values in read(path).attributes.items()}


def test_labels_come_from_the_sibling_folder(scan, monkeypatch):
    assert (count(scan), read(scan).xyz.tolist()) == (2, [[1.5, -2, 3], [4, 5, -6]])
    monkeypatch.chdir(scan.parent)
    assert attributes(scan.name) == {"intensity": [0.25, 0], "label": [252, 40], "instance": [7, 0]}


def test_labels_beside_the_scan_come_first(scan):
    scan.with_suffix(".LABEL").write_bytes(struct.pack("<2I", 1, 2))
    assert attributes(scan)["label"] == [1, 2]


@pytest.mark.parametrize("labels", [b"", LABELS[:7], LABELS * 2])
def test_labels_of_another_length_are_refused(scan, labels):
    scan.with_suffix(".label").write_bytes(labels)
    with pytest.raises(InputError, match=r"01\.label has \d+ bytes, and not 4 for each of the 2 "):
        read(scan)


def test_other_layouts_are_refused(refusal):
    five_columns = np.tile(np.float32([-1, 2, -3, 40, 5]), 4)
    assert "not KITTI's layout" in refusal(".bin", five_columns.tobytes())
    assert "not KITTI's layout" in refusal(".bin", b"CCB2" + bytes(28))
    assert "not whole points" in refusal(".bin", SCAN[:-4])


def test_labelling_keeps_instances_and_the_old_labels(scan, tmp_path, label):
    target = tmp_path / "out/01.bin"
    write_labelled(scan, target, np.array([10, -1]), np.array([0.75, 0.5]))
    assert {file.name: file.read_bytes() for file in target.parent.iterdir()} == {
        "01.bin": SCAN,
        "01.label": struct.pack("<2I", 7 << 16 | 10, 0),
        "01.original_label": LABELS,
        "01.confidence": struct.pack("<2f", 0.75, 0),
    }
    assert attributes(label(target))["original_label"] == [252, 40]


def test_the_true_labels_are_never_overwritten(scan, tmp_path):
    with pytest.raises(InputError, match=r"01\.label is an input"):
        write_labelled(scan, tmp_path / "labels/01.bin", np.array([1, 2]), np.ones(2))
    assert [file.read_bytes() for file in (tmp_path / "labels").iterdir()] == [LABELS]


def test_a_code_must_fit_its_half(scan):
    check_codes(scan, [65_535])
    with pytest.raises(InputError, match="not 65536"):
        check_codes(scan, [65_536])


def test_damage(check_damage):
    check_damage(".bin", SCAN[:16])
