import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from pointflow.data.formats import read, write_off

VERTICES = "0 0 0\n1 0 0\n1 1 0\n0 1 .5\n"


@pytest.mark.parametrize(
    "header",
    ["OFF\n4 2 0", "OFF4 2 0", "OFF 4 2", "\ufeff# by hand\r\nOFF\r\n\r\n 4\t2 5 # counts"],
)
def test_headers_polygons_and_face_colours(load, header):
    cloud = load(".off", f"{header}\n{VERTICES}\n# faces\n4 0 1 2 3\n3  3 2 1  .5 .5 1 ")
    assert cloud.xyz.tolist() == [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0.5]]
    assert cloud.triangles.tolist() == [[0, 1, 2], [0, 2, 3], [3, 2, 1]]
    assert cloud.triangles.dtype == np.int64
    assert cloud.attributes == {}


@pytest.mark.parametrize(
    ("keyword", "rest", "expected"),
    [
        ("COFF", "9 8 7 255", {"colour": [[9, 8, 7]], "alpha": [255]}),
        ("NOFF", "0 0 1", {"normal": [[0, 0, 1]]}),
        ("CNOFF", "0 0 1 9 8 7", {"normal": [[0, 0, 1]], "colour": [[9, 8, 7]]}),
        ("OFF", "6", {"column_4": [6]}),
    ],
)
def test_the_keyword_names_the_attributes(load, keyword, rest, expected):
    cloud = load(".off", f"{keyword}\n1 0 0\n1 2 3 {rest}\n")
    assert {name: values.tolist() for name, values in cloud.attributes.items()} == expected
    assert cloud.triangles is None


def test_non_finite_coordinates_keep_their_place(load):
    np.testing.assert_equal(load(".off", "OFF1 0 0\nnan -inf 1\n").xyz, [[np.nan, -np.inf, 1]])


@pytest.mark.parametrize(
    ("faces", "message"),
    [
        ("3 0 1 4", "line 7: a face index is out of range"),
        ("3 0 1 -1", "line 7: a face index is out of range"),
        ("3 0 1 1.5", "line 7: a face index is out of range"),
        ("3 0 1 nan", "line 7: a face index is out of range"),
        ("\n3 0 x 2", "line 8: value 3, 'x', is not a number"),
        ("2 0 1", "line 7: a face has 2 corners"),
        ("999999999999 0 1 2", "line 7: expected 1000000000000 values, found 4"),
        ("", "declares 5 lines of vertices and faces but the file holds 4"),
        ("3 0 1 2\n3 0 1 2", "declares 5 lines of vertices and faces but the file holds 6"),
    ],
)
def test_bad_faces_are_located(refusal, faces, message):
    assert message in refusal(".off", f"OFF\n4 1 0\n{VERTICES}{faces}\n")


def test_a_huge_count_is_refused(refusal):
    assert "declares 999,999,999,999 vertices" in refusal(
        ".off", f"OFF999999999999 0 0\n{VERTICES}"
    )


def test_damage(check_damage):
    check_damage(".off", f"OFF\n4 2 0\n{VERTICES}4 0 1 2 3\n3 0 1 2\n", undetectable=1)


def test_written_bytes_are_fixed(tmp_path):
    write_off(tmp_path / "a.off", np.eye(3, dtype=np.float32) / 2, np.array([[0, 1, 2]]))
    expected = b"OFF\n3 1 0\n0.5 0.0 0.0\n0.0 0.5 0.0\n0.0 0.0 0.5\n3 0 1 2\n"
    assert (tmp_path / "a.off").read_bytes() == expected


@given(arrays(np.float64, (5, 3)), arrays(np.int64, (4, 3), elements=st.integers(0, 4)))
def test_a_written_mesh_reads_back_exactly(tmp_path_factory, xyz, triangles):
    path = tmp_path_factory.getbasetemp() / "written.off"
    write_off(path, xyz, triangles)
    cloud = read(path)
    np.testing.assert_equal((cloud.xyz, cloud.triangles), (xyz, triangles))
