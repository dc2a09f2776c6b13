import pytest

VERTICES = "v 0 0 0\nv 1 0 0\nv 1 1 0\n"
NORMALS = "vn 1 0 0\nvn 0 1 0\nvn 0 0 1\n"


def test_corner_styles_relative_indices_and_objects(load):
    text = (
        f"mtllib a.mtl\no one\n{VERTICES}vt 0 0\nvn 0 0 1\nf 1/1 2/1/1 3//1\nf -1 -2 -3\n"
        "o two\n  v\t0 1 0\nl 1 2\nf 1 2 \\\r\n 3 -1\n"
    )
    cloud = load(".obj", text)
    assert cloud.xyz.tolist() == [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]]
    assert cloud.triangles.tolist() == [[0, 1, 2], [2, 1, 0], [0, 1, 2], [0, 2, 3]]
    assert cloud.attributes == {}


def test_vertex_colours(load):
    assert load(".obj", "v 1 2 3 .5 0 1").attributes["colour"].tolist() == [[0.5, 0, 1]]


@pytest.mark.parametrize("face", ["", "f 1//1 2/1/2 3//3"])
def test_normals_that_pair_with_vertices_are_kept(load, face):
    normal = load(".obj", VERTICES + NORMALS + face).attributes["normal"]
    assert normal.tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 1]]


def test_normals_of_corners_are_not_given_to_vertices(load):
    assert load(".obj", VERTICES + NORMALS + "f 1//3 2//2 3//1").attributes == {}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("f 0 1 2", "line 4: a face index"),
        ("f 1 2 4", "line 4: a face index"),
        ("f 1 2 -4", "line 4: a face index"),
        ("f 1 2 \\\n3\nf 1 2", "line 6: a face has 2 corners"),
        ("v 1 2", "line 4: expected 3 values, found 2"),
        ("v", "line 4: expected 3 values, found 0"),
        ("v 1 2 z", "line 4: value 3, 'z'"),
    ],
)
def test_faults_are_located(refusal, line, message):
    assert message in refusal(".obj", VERTICES + line)


def test_damage(check_damage):
    text = VERTICES + NORMALS + "f 1//1 2//2 3//3\n"
    check_damage(".obj", text, undetectable=len(text))
