import numpy as np
import pytest

from pointflow.data.formats import read
from pointflow.errors import InputError

POINTS = [[1.5, -2, 3], [4, 5.25, 6]]


@pytest.mark.parametrize(
    "text",
    [
        "1.5 -2 3\n4 5.25 6",
        "1.5,-2,3\r4,5.25,6\r",
        "  1.5 \t -2   3 \n\n4\t5.25 6\n\n",
        "1.5, -2, +3,\n4, 525e-2, 6,\n",
        "1.5|-2|3\n4|5.25|6\n",
        "\ufeffX;Y;Z\r\n1,5;-2;3\r\n;;\r\n4;5,25;6\r\n",
        "1,5\t-2\t3\n4\t5,25\t6\n",
        "1,5 -2 3\n4 5,25 6\n",
        '"x","y","z"\n"1.5","-2","3"\n"4","5.25","6"\n',
        "Survey of the north yard,,\n,,\nZ (m),y [m],X (m)\n3,-2,1.5\n6,5.25,4\n",
        "Scan 12\n1.5 -2 3\n4 5.25 6\n",
        "Northing,Easting,Elevation\n-2,1.5,3\n5.25,4,6\n",
        "# 1 2 3\n# columns: y x z\n-2 1.5 3 # first\n5.25 4 6\n",
        "//X,Y,Z\n2\n1.5,-2,3\n4,5.25,6\n",
        "1\n1.5 -2 3\n0\n1\n4 5.25 6\n",
        "Relevé\n1.5 -2 3\n4 5.25 6\n".encode("cp1252"),
    ],
)
def test_ways_of_saving_the_same_points(save, label, text):
    label(path := save(".txt", text))
    cloud = read(path)
    assert cloud.xyz.tolist() == POINTS
    assert cloud.attributes == {}
    assert cloud.triangles is None


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1,2,3,0,0,1", {"column_4": [0], "column_5": [0], "column_6": [1]}),
        (
            "//X Y Z R G B Scalar_field Nx Ny Nz\n1 2 3 9 8 7 .5 0 0 1",
            {"colour": [[9, 8, 7]], "scalar_field": [0.5], "normal": [[0, 0, 1]]},
        ),
        (
            "//X;Y;Z;Rf;Gf;Bf;Return_Number;Classification\n1\n1;2;3;1;.5;0;1.000000;6.000000\n",
            {"colour": [[1, 0.5, 0]], "return_number": [1], "classification": [6]},
        ),
        (",x,y,z\n7,1,2,3", {"column_1": [7]}),
        ("x\ty\tz\tGPS time\n1\t2\t3\t4", {"gps time": [4]}),
        ("id x y z\nP1  1 2 3", {"id": ["P1"]}),
        ('x,note,y,z,empty\n1,"oak, 2 3; old",2,3,', {"note": ["oak, 2 3; old"], "empty": [""]}),
        ("x;y;z;note\n1,0;2;3;St. Jos\xe9".encode("cp1252"), {"note": ["St. Jos\ufffd"]}),
    ],
)
def test_columns_become_attributes(save, label, text, expected):
    label(path := save(".csv", text))
    cloud = read(path)
    assert cloud.xyz.tolist() == [[1, 2, 3]]
    assert {name: values.tolist() for name, values in cloud.attributes.items()} == expected


def test_a_first_row_of_nan_is_a_point(load):
    xyz = load(".xyz", "nan NaN -nan\n1 inf 3\n").xyz
    np.testing.assert_equal(xyz, [[np.nan] * 3, [1, np.inf, 3]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2 3\n\n4 five 6", "line 3: value 2, 'five', is not a number"),
        ("l.5 2 3\n4 5 6", "line 1: value 1, 'l.5', is not a number"),
        ("x,y,z\nn/a,n/a,n/a\n4,5,6", "line 2: value 1, 'n/a'"),
        ("x,y,z,i\n1,2,3,n/a\n4,5,6,7", "line 2: value 4, 'n/a'"),
        ("1,2,3\n#N/A,5,6", "line 2: value 1, '#N/A'"),
        ("1 2 3\n4 5 1.#QNAN", "line 2: value 3, '1.#QNAN'"),
        ("1\t2\t3\t4\n5\t\t7\t8", "line 2: value 2, ''"),
        ('"1,5","2,5","3,5"', "line 1: value 1"),
        ("1 2 3\n4 5", "line 2: expected 3 values, found 2"),
        ("1 2\n4 5", "line 1: expected 3 values, found 2"),
        ("1,234;5;6", "decimals or thousands"),
        ("1.234,5;5;6", "decimals or thousands"),
        ("id,lon,lat\n1,2,3", "If it is a header"),
        ("x,y,z,i\n1,2,3", "line 1 names 4 columns but the points have 3"),
        ("x,y,z,X\n1,2,3,4", "two fields are named 'x'"),
        ("x,y,z\n", "no line holds a point"),
        ("3\n1.5 2 3\n4 5 6", "declares 3 points but the file holds 2"),
        ("ncols 3\nnrows 1\n1 2 3", "ESRI grid"),
        ("1\n1 2 3\n4 5 6", "line 3: more points follow"),
        pytest.param(("1 2 3\n" * 2000).encode("utf-16"), "UTF-8", id="utf-16"),
    ],
)
def test_faults_and_ambiguities_are_explained(refusal, text, message):
    assert message in refusal(".txt", text)


def test_damage(check_damage):
    check_damage(".pts", "2\n1.5 2 3 9\n4 5 6 9\n", undetectable=1)
    text = 'Site\nX;Y;Z;note\n1,5;2;3;"a;b"\n;;;\n4;5;6;c\n'
    check_damage(".csv", text, undetectable=len(text))


@pytest.mark.parametrize(
    ("suffix", "text", "names"),
    [
        (".PTS", "1\n1 2 3 -90", ["intensity"]),
        (".pts", "1\n1 2 3 9 8 7", ["colour"]),
        (".pts", "1\n1 2 3 -90 9 8 7", ["colour", "intensity"]),
        (".pts", "1\n1 2 3 0 0.6 -0.8", ["column_4", "column_5", "column_6"]),
        (".pts", "1 2 3 4", ["column_4"]),
        (".asc", "1\n1 2 3 4", ["column_4"]),
    ],
)
def test_only_true_pts_has_conventional_columns(save, label, suffix, text, names):
    label(path := save(suffix, text))
    assert list(read(path).attributes) == names


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            "\ufeff1.50  2e0 3 # first\r\n\r\n4 5 6",
            "\ufeff# x y z label confidence\r\n1.50  2e0 3 1 0.5 # first\r\n\r\n4 5 6 2 0.5",
        ),
        ("Yard\r1,2,3,\r", "Yard\rx,y,z,label,confidence\r1,2,3,1,0.5,\r"),
        (
            'X;Y;Z;"Label";label note\n1,5;2;3;9;\n;;;;\n4;5;6;8;"a;b"\n',
            'X;Y;Z;"original_label";label note;label;confidence\n'
            '1,5;2;3;9;;1;0,5\n;;;;\n4;5;6;8;"a;b";2;0,5\n',
        ),
        (
            "//X Y Z Classification\n1\n1 2 3 6.000\n",
            "//X Y Z original_classification classification confidence\n1\n1 2 3 6.000 1 0.5\n",
        ),
    ],
)
def test_labelled_text_keeps_its_digits_and_layout(save, label, source, expected):
    assert label(save(".txt", source)).read_bytes() == expected.encode()


def test_labels_that_would_not_read_back_are_refused(save, label):
    with pytest.raises(InputError, match=r"scan\.csv: labels cannot be added"):
        label(save(".csv", 'x;y;z;note\n1;2;3;"a;""\n'))
