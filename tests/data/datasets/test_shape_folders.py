from collections import Counter

import numpy as np
import pytest

from pointflow.data.datasets.shape_folders import ShapeFolders
from pointflow.errors import InputError
from pointflow.storage import write_file


def survey(folder, *files, **options):
    for file in files:
        write_file(folder / file, "0 0 0\n1 2 3\n")
    return ShapeFolders(folder, **options).survey()


def placed(found):
    return {source.name: (found.classes[source.label], source.split) for source in found.sources}


@pytest.mark.parametrize("layout", ["{0}/{1}", "{1}/{0}"])
def test_splits_may_lie_above_or_below_classes_in_any_case(tmp_path, layout):
    expected = {
        layout.format("의자", "Train") + "/a.xyz": ("의자", "train"),
        layout.format("의자", "Train") + "/site 2/a.XYZ": ("의자", "train"),
        layout.format("pipe", "TEST") + "/b.txt": ("pipe", "test"),
        layout.format("pipe", "val") + "/c.csv": ("pipe", "validation"),
    }
    assert placed(survey(tmp_path, *expected)) == expected


def test_a_class_may_be_called_train(tmp_path):
    files = [f"{name}/{split}/a.xyz" for name in ("car", "train") for split in ("train", "test")]
    assert list(placed(survey(tmp_path / "split", *files)).values()) == [
        ("car", "test"), ("car", "train"), ("train", "test"), ("train", "train"),
    ]  # fmt: skip
    assert survey(tmp_path / "flat", "car/a.xyz", "train/a.xyz").classes == ["car", "train"]


@pytest.mark.parametrize("split", ["", "train/"])
def test_a_test_split_is_drawn_when_there_is_none(tmp_path, split):
    found = survey(tmp_path, *(f"{name}/{split}{n}.xyz" for name in "ab" for n in range(10)))
    counts = {("a", "train"): 8, ("a", "test"): 2, ("b", "train"): 8, ("b", "test"): 2}
    assert Counter(placed(found).values()) == counts
    assert found.notes == ["Held out 4 of 20 shapes for testing."]


def test_litter_is_ignored_and_other_files_are_reported(tmp_path):
    litter = ["__MACOSX/a/test/x.xyz", "a/test/._x.xyz", ".DS_Store"]
    found = survey(tmp_path, "a/test/x.xyz", "a/test/x.jpg", "README.txt", *litter)
    assert placed(found) == {"a/test/x.xyz": ("a", "test")}
    assert found.notes[0].startswith("Skipped 2 ") and "README.txt" in found.notes[0]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["a.xyz"], "no point or mesh files in class folders. It holds a.xyz"),
        (["a/train/x.xyz", "a/y.xyz"], "y.xyz is in no split"),
        (["train/Pipe/x.xyz", "test/pipe/y.xyz"], "differ only in letter case"),
        (["train/caf\u00e9/x.xyz", "test/cafe\u0301/y.xyz"], "how their letters are encoded"),
        (["train/a b/x.xyz", "test/a b /y.xyz"], "in spaces"),
        (["Set/a/train/x.xyz", "Set/b/train/x.xyz"], "one folder too high"),
        (["train/a/x.xyz", "test/a/y.xyz", "old/a/z.xyz"], "a split folder, test, beside class"),
        (["Set/a/train/x.xyz", "copy/a/train/x.xyz"], "one folder too high"),
    ],
)
def test_an_unclear_layout_says_why(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        survey(tmp_path, *files)


def test_classes_that_cannot_be_learnt_or_scored_are_reported(tmp_path):
    assert survey(tmp_path, "a/train/x.xyz", "b/test/x.xyz", "c/test/x.jpg").notes[::2] == [
        "Not classes, having no point or mesh files: c.",
        "Classes with nothing to train on: b.",
    ]


def test_a_link_to_an_enclosing_folder_is_refused(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "again").symlink_to(tmp_path)
    with pytest.raises(InputError, match="again is a link to a folder that holds it"):
        survey(tmp_path, "a/x.xyz")


def test_up_is_a_setting(tmp_path):
    write_file(tmp_path / "pole" / "a.xyz", "0 0 0\n0 4 0\n")
    dataset = ShapeFolders(tmp_path, up="y")
    [row] = dataset.rows(*dataset.survey().sources)
    assert np.abs(row["xyz"]).tolist() == [[0, 0, 1], [0, 0, 1]]
