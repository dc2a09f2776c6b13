from pathlib import Path

import numpy as np
import pytest

from pointflow.errors import InputError
from pointflow.tasks.zero_shot.candidates import Candidates

FILES = {
    "same": "bed 2 0.01 0\ncouch 0 1 0\nnightstand 1 1 1\ncot 3 4 0",
    "more": "crib 0 3 4",
    "other": "bed 0 1 0\ncot 3 4 0",
    "other-couch": "couch 1 0 0\ncot 3 4 0",
    "narrow": "bed 1 0\ncot 3 4",
}


@pytest.fixture
def vectors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)
    own = dict(zip(["bed", "sofa", "night_stand"], np.eye(3), strict=True))
    return Candidates(own, {"sofa": "couch"}).vectors


def test_names_come_from_the_model_in_any_case_or_else_from_the_files(vectors):
    assert vectors(["Sofa"], None)["Sofa"].tolist() == [0, 1, 0]
    found = vectors(["Night Stand", "cot", "crib"], [Path("same"), {"path": Path("more")}])
    np.testing.assert_allclose([*found.values()], [[0, 0, 1], [0.6, 0.8, 0], [0, 0.6, 0.8]])


@pytest.mark.parametrize(
    ("classes", "files", "message"),
    [
        (["cot"], "other", "`bed` in other is not the model's"),
        (["bed"], "other", "`bed` in other is not the model's"),
        (["cot"], "other-couch", "`couch` in other-couch is not the model's"),
        (["cot"], "narrow", "vectors of width 3"),
        (["cot"], None, "no vector for `cot`. Pass `vectors`"),
        (["piano"], "same", "no vector for `piano` in same. Give `classes` another word"),
        (["cot"], "words.npy", "^vectors.*needs the `names`"),
        (None, "same", "List them in `classes`"),
        ({"cot": [1, 0, 0]}, "same", "List them in `classes`"),
        ({"cot": [1, 2]}, None, "vectors of width 3"),
        ({"a": "sofa"}, None, "should map `a` to 3 numbers"),
        ([1, 2], None, "should list class names"),
        ("bed", None, "should list class names"),
    ],
)
def test_a_wrong_request_is_refused(vectors, classes, files, message):
    with pytest.raises(InputError, match=message):
        vectors(classes, files)
