import shutil

import pytest

from pointflow.errors import InputError

RELEASE = "Stanford3dDataset_v1.2_Aligned_Version"
POINT = b"1.5 -2.25 3.0 10 20 30\n"


@pytest.fixture
def room(tmp_path):
    """The annotations of Area_5's one room, beside a room of Area_1."""
    for name in ("Area_1/WC_1", "Area_5/hallway_6"):
        folder = tmp_path / "raw" / RELEASE / name / "Annotations"
        folder.mkdir(parents=True)
        (folder / "wall_3.txt").write_bytes(POINT)
        (folder / "chair_1.txt").write_bytes(b"0 1 2 71.000000 64.000000 54.000000 \r\n\r\n")
        (folder.parent / "copy_Room_1.txt").write_bytes(b"never \x10 read")
        for litter in (".DS_Store", "Icon\r", "._wall_3.txt"):
            for place in (folder, folder.parent, folder.parent.parent):
                (place / litter).write_bytes(b"\0\5")
    return folder


@pytest.mark.parametrize("path", ["raw", f"raw/{RELEASE}"])
def test_rooms_are_read_from_the_top_folder_or_its_parent(room, ingest_scans, path):
    done = ingest_scans("s3dis", path)
    found = {name: (scan.group, *set(scan.split)) for name, scan in done.scans.items()}
    assert found == {"Area_1/WC_1": ("Area_1", "train"), "Area_5/hallway_6": ("Area_5", "test")}
    scan = done.scans["Area_1/WC_1"]
    assert scan.xyz.tolist() == [[0, 1, 2], [1.5, -2.25, 3]] and scan.label.tolist() == [8, 2]
    assert scan.colour.tolist() == [[71, 64, 54], [10, 20, 30]]
    assert "S3DIS has 272 rooms" in done.said


def test_any_area_that_is_there_can_be_the_test_area(room, ingest_scans):
    assert set(ingest_scans("s3dis", "raw", test_area=1).scans["Area_1/WC_1"].split) == {"test"}
    with pytest.raises(InputError, match="has no rooms in Area_2"):
        ingest_scans("s3dis", "raw", test_area=2)


@pytest.mark.parametrize(
    ("line", "colours", "report"),
    [
        (b"1 2 3 185\x10187 182", [[185, 187, 182]], "Control bytes replaced"),
        (b"1 2 3 103.0\x100000 9 9", [[103, 9, 9]], "Control bytes replaced"),
        (b"1 2 3 1\x103.000000 9 9", [[103, 9, 9]], "Control bytes replaced"),
        (b"1 2 \x10", [], "Lines left out for a control byte"),
    ],
)
def test_a_control_byte_is_mended_and_reported(room, ingest_scans, line, colours, report):
    (room / "ceiling_1.txt").write_bytes(POINT + line + b"\n" + POINT)
    done = ingest_scans("s3dis", "raw")
    scan = done.scans["Area_5/hallway_6"]
    assert scan.colour[scan.label == 0].tolist() == [[10, 20, 30], *colours, [10, 20, 30]]
    assert f"{report}: 1, in Area_5/hallway_6/Annotations/ceiling_1.txt, line 2." in done.said


def test_stairs_copies_and_wild_colours_are_reported(room, ingest_scans):
    (room / "stairs_1.txt").write_bytes(b"0 0 0 300 -1 7")
    (room / "wall_3 (1).txt").write_bytes(POINT)
    (room / "wall_3 (2).txt").write_bytes(POINT * 2)
    done = ingest_scans("s3dis", "raw")
    scan = done.scans["Area_5/hallway_6"]
    assert scan.label.tolist() == [8, 12, 2, 2, 2]
    assert scan.colour[:2].tolist() == [[71, 64, 54], [255, 0, 7]]
    for words in ("`stairs` counted as clutter: 1", "copies of another: 1", "0 and 255: 2"):
        assert words in done.said


@pytest.mark.parametrize("line", [b"1 2 3 4", b"1 2 3 4 5 six", b"\0" * 40])
def test_other_damage_is_refused_with_its_line(room, ingest_scans, line):
    (room / "door_1.txt").write_bytes(POINT + line)
    with pytest.raises(InputError, match=r"door_1\.txt: line 2"):
        ingest_scans("s3dis", "raw")


def test_two_releases_or_none_are_refused(room, ingest_scans, tmp_path):
    with pytest.raises(InputError, match="has no Area_ folders"):
        ingest_scans("s3dis", room)
    shutil.copytree(tmp_path / "raw" / RELEASE, tmp_path / "raw/Stanford3dDataset_v1.2")
    with pytest.raises(InputError, match=f"holds Stanford3dDataset_v1.2 and {RELEASE}"):
        ingest_scans("s3dis", "raw")
