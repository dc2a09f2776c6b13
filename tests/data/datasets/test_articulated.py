import numpy as np
import pytest

from pointflow.config.classes import SPLITS
from pointflow.data.datasets.articulated import McGill, Shrec2015
from pointflow.errors import InputError
from tests.zero_shot import write_mcgill, write_shrec2015

LISTING = "SHREC15_Non-rigid_ToolKit/test.cla"


def classes_by_file(survey):
    return {source.name: survey.classes[source.label] for source in survey.sources}


def test_mcgill_spells_its_classes_as_the_split_does_and_opens_gzipped_meshes(tmp_path):
    write_mcgill(tmp_path)
    (tmp_path / "articulated/antsPly/1.ply.gz").write_bytes(b"unpacked beside it")
    dataset = McGill(tmp_path, points=32)
    survey = dataset.survey()
    assert survey.classes == sorted([*SPLITS["mcgill"].split(), "chairs", "humans"])
    assert classes_by_file(survey)["articulated/fourPly/1.ply"] == "quadruped"
    assert [source.split for source in survey.sources] == ["test"] * 32
    assert "Skipped 1 " in survey.notes[0]
    [plain], [packed] = map(dataset.rows, survey.sources[:2])
    assert plain["xyz"].shape == (32, 3)
    np.testing.assert_array_equal(plain["xyz"], packed["xyz"])


def test_mcgill_names_a_cut_archive_and_a_wrong_folder(tmp_path):
    with pytest.raises(InputError, match="folders such as antsPly"):
        McGill(tmp_path).survey()
    write_mcgill(tmp_path)
    source = McGill(tmp_path).survey().sources[1]
    source.path.write_bytes(source.path.read_bytes()[:-30])
    with pytest.raises(InputError, match=r"b2\.ply\.gz cannot be unpacked"):
        McGill(tmp_path).rows(source)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_shrec_takes_labels_from_its_listing_and_merges_kinds_of_one_animal(tmp_path, newline):
    write_shrec2015(tmp_path)
    (tmp_path / LISTING).write_text((tmp_path / LISTING).read_text(), "utf-8-sig", newline=newline)
    survey = Shrec2015(tmp_path).survey()
    assert survey.classes == sorted(["alien", *SPLITS["shrec2015"].split()])
    found = classes_by_file(survey)
    expected = {1: "ant", 2: "bird", 3: "bird", 9: "spectacle", 22: "alligator", 34: "ant"}
    assert {id_: found[f"SHREC15NonRigidTestDB/T{id_}.off"] for id_ in expected} == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("\n34\n", "\n", "line 11: expected an id of ants"),
        ("\n34\n", "\n33\n", "line 10: 33 is listed twice"),
        ("\n34\n", "\n99\n", "lacks, such as T99.off"),
        ("\nTortoise 0 2\n32\n65", "", "lists 64 meshes, not what it declares"),
    ],
)
def test_a_damaged_listing_is_refused(tmp_path, old, new, message):
    write_shrec2015(tmp_path)
    (tmp_path / LISTING).write_text((tmp_path / LISTING).read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        Shrec2015(tmp_path).survey()
