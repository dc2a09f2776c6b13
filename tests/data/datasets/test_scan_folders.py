import shutil

import laspy
import numpy as np
import pytest

import pointflow
from pointflow.data.scans import to_tiles
from pointflow.data.shards import Shards
from pointflow.errors import InputError

CODES = np.resize([2, 3, 5, 6, 0, 7, 18, 64], 160)


def write_las(path, seed=0, **fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    las = laspy.create(point_format=7)
    las.x, las.y, las.z = np.random.default_rng(seed).uniform(0, 20, (3, len(CODES)))
    for name, values in ({"classification": CODES, "intensity": CODES * 9} | fields).items():
        if name not in las.point_format.dimension_names:
            las.add_extra_dim(laspy.ExtraBytesParams(name, "f4"))
        las[name] = values
    las.write(path)


def write_table(path, **fields):
    path.parent.mkdir(parents=True, exist_ok=True)
    columns = np.broadcast_arrays(*map(np.asarray, fields.values()))
    xyz = np.random.default_rng(list(path.name.encode())).random((len(columns[0]), 3))
    header = ",".join(["x", "y", "z", *fields])
    np.savetxt(path, np.column_stack([xyz, *columns]), delimiter=",", header=header, comments="")


@pytest.fixture
def site(tmp_path):
    write_las(tmp_path / "site/a.las", withheld=np.arange(len(CODES)) == 8)
    return tmp_path / "site"


def test_defaults_follow_the_las_standard(site, ingest_scans):
    (site / "a.prj").write_text("a coordinate system")
    done = ingest_scans("scans", site)
    names = ["ground", "low vegetation", "high vegetation", "building", "class 64"]
    assert done.manifest.classes == names and done.manifest.facts["codes"] == [2, 3, 5, 6, 64]
    assert done.manifest.features == ["intensity", "height"]  # Its colours and returns are blank.
    assert done.scans["a.las"].label[:10].tolist() == [0, 1, 2, 3, -1, -1, -1, 4, -1, 1]
    assert "130 train points of 1 scan, 30 test points of 1 scan, in 5 classes" in done.said
    assert "seen but not scored: 61." in done.said and "such as a.prj" in done.said


def test_codes_are_merged_ignored_or_taken_back(site, ingest_scans):
    classes = {"plants": [5, 3], "ground": 2, "noise": [7]}
    done = ingest_scans("scans", site, classes=classes, ignore=[6, 64], features=[])
    assert done.manifest.classes == ["ground", "plants", "noise"]
    assert done.manifest.facts["codes"] == [2, 5, 7]
    assert done.scans["a.las"].label[:8].tolist() == [0, 1, 1, -1, -1, 2, -1, -1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"classes": {"ground": 2, "plants": [3, 5]}}, r"40 points .* `ignore: \[6, 64\]`"),
        ({"classes": {"a": 2, "b": [3, 2]}}, "code 2 is in classes.a and classes.b"),
        ({"classes": {"a": 2}, "ignore": [2]}, "code 2 is in ignore and classes.a"),
        ({"ignore": [2, 3, 5, 6, 64]}, "No point in .* has a class"),
        ({"features": ["Classification"]}, "would give the answers away"),
        ({"features": ["label"]}, "`label` cannot be a feature"),
        ({"features": ["color"]}, "a.las lacks the feature `colour`"),
        ({"label": "kind"}, r"no label field `kind`.*found: x, y, z, colour, intensity"),
    ],
)
def test_settings_that_do_not_fit_are_explained(site, ingest_scans, settings, message):
    with pytest.raises(InputError, match=message):
        ingest_scans("scans", site, **settings)


def test_the_label_field_is_never_a_default_feature(site, ingest_scans):
    assert ingest_scans("scans", site, label="Intensity").manifest.features == ["height"]


def test_a_label_field_is_chosen_only_when_there_is_no_doubt(site, ingest_scans):
    write_las(site / "a.las", classification=0 * CODES, label=CODES % 2)
    assert ingest_scans("scans", site).manifest.classes == ["class 0", "class 1"]
    write_las(site / "a.las", label=CODES % 2)
    with pytest.raises(InputError, match="could be labelled by classification or label"):
        ingest_scans("scans", site)


def test_labels_outside_las_start_at_zero_and_must_be_whole(tmp_path, ingest_scans):
    write_table(tmp_path / "site/a.csv", scalar_Class=[0, 7, -1, np.nan])
    assert ingest_scans("scans", "site").scans["a.csv"].label.tolist() == [0, 1, -1, -1]
    write_table(tmp_path / "site/a.csv", label=[0, 0.5])
    with pytest.raises(InputError, match="`label` does not look like class codes"):
        ingest_scans("scans", "site")


def test_a_feature_that_one_file_lacks_is_left_out_and_reported(site, ingest_scans):
    write_table(site / "b.csv", label=[2, 3])
    done = ingest_scans("scans", site)
    assert done.manifest.features == ["height"] and "since b.csv lacks it" in done.said


def test_a_feature_stays_if_it_is_constant_in_a_tiny_scan(site, ingest_scans):
    write_table(site / "b.csv", label=[2, 3], intensity=40)
    assert ingest_scans("scans", site).manifest.features == ["intensity", "height"]


@pytest.mark.parametrize(("shades", "expected"), [(0, ["height"]), (1, ["colour", "height"])])
def test_colours_that_show_the_labels_are_no_feature(tmp_path, ingest_scans, shades, expected):
    label = np.arange(90) % 3
    write_table(tmp_path / "site/a.csv", label=label, r=80 * label, g=9, b=np.arange(90) * shades)
    done = ingest_scans("scans", "site")
    assert done.manifest.features == expected
    assert ("shows the labels of a.csv" in done.said) == (not shades)


@pytest.mark.parametrize(("unit", "metres"), [("cm", 0.01), ("mm", 0.001), ("ft", 0.3048)])
def test_a_room_in_another_unit_is_converted(tmp_path, ingest_scans, unit, metres):
    xyz = np.random.default_rng(0).uniform(0, [5, 4, 2.5], (800, 3))
    (tmp_path / "site").mkdir()
    np.savetxt(tmp_path / "site/a.xyz", np.c_[xyz / metres, np.arange(800) % 2])
    done = ingest_scans("scans", "site", label="column_4", unit=unit)
    assert done.scans["a.xyz"].xyz == pytest.approx(xyz, abs=1e-5)
    if unit != "ft":
        with pytest.raises(InputError, match=r"a\.xyz is .* units tall .* `unit`"):
            ingest_scans("scans", "site", label="column_4")


def test_split_folders_are_kept_and_copies_are_reported(tmp_path, ingest_scans):
    for seed, name in enumerate(["Train/north/a.las", "val/b.las", "test/c.las"]):
        write_las(tmp_path / "site" / name, seed)
    shutil.copy(tmp_path / "site/Train/north/a.las", tmp_path / "site/test/d.las")
    done = ingest_scans("scans", "site")
    splits = [set(scan.split) for scan in done.scans.values()]
    assert splits == [{"train"}, {"test"}, {"test"}, {"validation"}]
    assert "1, such as test/d.las of Train/north/a.las" in done.said
    write_las(tmp_path / "site/loose.las")
    with pytest.raises(InputError, match=r"loose\.las is in no split"):
        ingest_scans("scans", "site")


def test_many_scans_are_held_out_whole(tmp_path, ingest_scans):
    for number in range(10):
        write_table(tmp_path / f"site/{number}.csv", label=np.arange(32) % 2)
    scans = ingest_scans("scans", "site", features=[]).scans.values()
    assert sorted("".join(set(scan.split)) for scan in scans) == ["test"] * 2 + ["train"] * 8


@pytest.mark.parametrize(
    "settings", [{}, {"classes": {"a": 1, "b": 2}, "ignore": "others", "features": []}]
)
def test_files_with_no_labels_are_neither_learnt_nor_tested_on(tmp_path, ingest_scans, settings):
    write_las(tmp_path / "site/train/a.las")
    write_las(tmp_path / "site/train/raw.las", classification=np.resize([1, 7], 160))
    write_las(tmp_path / "site/test/blank.las", classification=0 * CODES)
    write_table(tmp_path / "site/test/bare.csv", intensity=[3, 4])
    done = ingest_scans("scans", "site", **settings)
    assert list(done.scans) == ["train/a.las"] and "Skipped 3 that have no labels" in done.said
    assert set(done.scans["train/a.las"].split) == {"train", "test"}


def test_a_file_of_background_is_kept_where_the_ground_is_background(tmp_path, ingest_scans):
    write_las(tmp_path / "site/wires.las", classification=np.resize([1, 14], 160))
    write_las(tmp_path / "site/field.las", 1, classification=1 + 0 * CODES)
    assert len(ingest_scans("scans", "site").scans) == 2


def test_labels_in_another_field_or_in_words_are_not_skipped(site, ingest_scans):
    write_table(site / "b.csv", label=[2, 3])
    with pytest.raises(InputError, match=r"b\.csv has no label field `classification`"):
        ingest_scans("scans", site, label="classification")
    (site / "b.csv").write_text("x,y,z,label\n0,0,0,wall\n1,1,1,floor\n")
    with pytest.raises(InputError, match="`label` is not one number"):
        ingest_scans("scans", site)


def test_a_scan_in_two_formats_is_taken_once(site, ingest_scans):
    laspy.read(site / "a.las").write(site / "a.laz")
    write_table(site / "a.csv", label=[2, 3])  # another scan, by its size
    done = ingest_scans("scans", site)
    assert list(done.scans) == ["a.csv", "a.las"] and "another format, such as a.laz" in done.said


def test_prediction_prepares_a_file_exactly_as_ingest_did(site, ingest_scans, tmp_path):
    manifest = ingest_scans("scans", site).manifest
    rows = to_tiles(pointflow.read(site / "a.las"), "a.las", manifest.features, manifest.facts)
    shards = Shards(tmp_path / "data/shards/d")
    for stored, row in zip(map(shards.__getitem__, range(len(shards))), rows, strict=True):
        for key in stored.keys() - {"split", "label"}:
            np.testing.assert_array_equal(stored[key], row[key], strict=True)


def test_real_lidar_keeps_every_point_and_label(real_data, ingest_scans):
    done = ingest_scans("scans", real_data / "lidar/train")
    assert done.manifest.features == ["intensity", "returns", "height"] and len(done.scans) == 4
    for name, scan in done.scans.items():
        las = laspy.read(real_data / "lidar/train" / name)
        np.testing.assert_allclose(scan.xyz, las.xyz, rtol=0, atol=1e-5)
        assert (np.take(done.manifest.facts["codes"], scan.label) == las.classification).all()
