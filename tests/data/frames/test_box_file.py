import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pointflow.data.frames.box_file import boxes_json, read_boxes
from pointflow.errors import InputError
from tests.rgbd import CRATE, write_json


def test_written_boxes_read_back_with_their_yaw_within_half_a_turn(tmp_path):
    boxes = np.array([[6e6 + 0.001, 2, 3, 4, 5, 6, 7.0]])
    path = write_json(tmp_path / "b.json", boxes_json(boxes, ["의자"], np.float32([0.75])))
    found, labels, confidence = read_boxes(path)
    assert_allclose(found, [[6e6 + 0.001, 2, 3, 4, 5, 6, 7 - 2 * np.pi]], rtol=0, atol=1e-6)
    assert (labels, confidence.tolist()) == (["의자"], [0.75])
    found, *rest = read_boxes(write_json(path, boxes_json(np.zeros((0, 7)), [])))
    assert found.shape == (0, 7) and rest == [[], None]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_windows_saves_it_reads_like_a_clean_one(tmp_path, encoding):
    box = {"Label": " old  crate", "center": [1, 2, 3], "SIZE": [4, 5, 6], "yaw": 1, "id": 9}
    text = json.dumps({"Boxes": [box], "note": "x"}, indent=1)
    (tmp_path / "b.json").write_text(text, encoding, newline="\r\n")
    boxes, labels, _ = read_boxes(tmp_path / "b.json")
    assert (boxes.tolist(), labels) == ([[1, 2, 3, 4, 5, 6, 1]], ["old crate"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps({"boxes": [CRATE | {"yaw": 90}]}), r"boxes\.0\.yaw: .* not degrees"),
        (json.dumps({"boxes": [CRATE | {"size": [1, 0, 1]}]}), r"size\.1: should be greater"),
        (json.dumps({"boxes": [CRATE | {"centre": [1, np.nan, 1]}]}), "finite"),
        (json.dumps({"boxes": [CRATE | {"label": " "}]}), "class's name"),
        ('{"objects": []}', r"boxes: is required \(found: objects\)"),
        ('{"boxes": [], "Boxes": []}', "`Boxes` is given twice"),
        ('{"boxes": [\n{]}', "line 2"),
        ("[1]", "mapping"),
    ],
)
def test_a_faulty_file_is_refused_by_name_and_key(tmp_path, text, message):
    (tmp_path / "b.json").write_text(text)
    with pytest.raises(InputError, match=rf"^\S+b\.json.*{message}"):
        read_boxes(tmp_path / "b.json")
