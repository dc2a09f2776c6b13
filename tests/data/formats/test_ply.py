import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

ENCODINGS = ["ascii", "binary_little_endian", "binary_big_endian"]
HEADER = """ply
format {} 1.0
comment for a test
element vertex 4
property double x
property double y
property float z
property short Label
property uchar red
property uchar green
property uint8 blue
element face {}
property uchar flags
property list ushort int vertex_indices
property list uchar float texcoord
element camera 1
property float focal
end_header
"""
VERTICES = [(6277500.01 + i, -i, 0.5, -300 * i, 255, i, 0) for i in range(4)]


def ply(encoding, faces=((0, 1, 2), (3, 2, 1, 0))):
    rows = [("ddfhBBB", vertex) for vertex in VERTICES]
    rows += [(f"BH{len(face)}iB2f", (1, len(face), *face, 2, 0.5, 0.5)) for face in faces]
    rows += [("f", (1,))]
    if encoding == "ascii":
        body = "".join(" ".join(map(str, row)) + "\n" for _, row in rows).encode()
    else:
        order = "<" if "little" in encoding else ">"
        body = b"".join(struct.pack(order + layout, *row) for layout, row in rows)
    return HEADER.format(encoding, len(faces)).encode() + body


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_properties_keep_their_precision_and_type(load, encoding):
    cloud = load(".ply", ply(encoding, faces=[]))
    assert cloud.xyz.tolist() == [list(vertex[:3]) for vertex in VERTICES]
    assert cloud.attributes["label"].tolist() == [0, -300, -600, -900]
    assert cloud.attributes["colour"].tolist() == [[255, i, 0] for i in range(4)]
    assert {k: v.dtype for k, v in cloud.attributes.items()} == {"label": "i2", "colour": "u1"}
    assert cloud.triangles is None


@given(
    st.sampled_from(ENCODINGS),
    st.lists(st.lists(st.integers(0, 3), min_size=3, max_size=7), min_size=1, max_size=5),
)
def test_mixed_polygons_are_fanned(load, encoding, faces):
    fans = [[f[0], f[i], f[i + 1]] for f in faces for i in range(1, len(f) - 1)]
    assert load(".ply", ply(encoding, faces)).triangles.tolist() == fans


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"vertex 4", b"vertex 400000000000", "declares 400,000,000,00"),
        (b"face 2", b"face 200000000000", "declares 200,000,000,00"),
        (b"face 2", b"face 1", "the header declares"),
        (b"short Label", b"tiny Label", "line 8: 'property tiny Label'"),
        (b"double x", b"double u", "found: u, y, z"),
        (b"vertex_indices", b"corners", "vertex_indices"),
    ],
)
def test_bad_headers_are_explained(refusal, encoding, old, new, message):
    assert message in refusal(".ply", ply(encoding).replace(old, new))


def test_bad_values_are_located(refusal):
    faces = [(0, 1, 2), (0, 1, 4)]
    assert "line 24: a face index" in refusal(".ply", ply("ascii", faces))
    assert "face 2: a face index" in refusal(".ply", ply("binary_big_endian", faces))
    assert "line 20: red is 256" in refusal(".ply", ply("ascii").replace(b"255 1", b"256 1"))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_damage(check_damage, encoding):
    check_damage(".ply", ply(encoding), undetectable=int(encoding == "ascii"))
