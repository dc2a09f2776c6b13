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


def test_labelled_text_keeps_every_other_byte(save, label):
    head = "ply\nformat ascii 1.0\ncomment Label #1\nelement vertex 2\n"
    head += "property float x\nproperty float y\nproperty float z\n"
    tail = "element edge 1\nproperty int a\nend_header\n"
    source = f"{head}property uchar Label\n{tail}1.50 2 3e0 7 \n\n4 5 6 8\n1"
    expected = (
        f"{head}property uchar original_label\nproperty int Label\nproperty float confidence\n"
        f"{tail}1.50 2 3e0 7 1 0.5 \n\n4 5 6 8 2 0.5\n1"
    )
    out = label(save(".ply", source.replace("\n", "\r\n")))
    assert out.read_bytes() == expected.replace("\n", "\r\n").encode()


@pytest.mark.parametrize(("name", "order"), [("little", "<"), ("big", ">")])
def test_labelled_binary_keeps_lists_and_other_elements(save, label, name, order):
    head = f"ply\nformat binary_{name}_endian 1.0\nelement camera 1\nproperty short f\n"
    head += "element vertex 2\nproperty char x\nproperty char y\nproperty char z\n"
    head += "property list uchar short seen_by\n"
    source = struct.pack(f"{order}h 3bB2h 3bB", 35, 1, 2, 3, 2, 8, 9, 4, 5, 6, 0)
    expected = struct.pack(
        f"{order}h 3bB2hif 3bBif", 35, 1, 2, 3, 2, 8, 9, 1, 0.5, 4, 5, 6, 0, 2, 0.5
    )
    out = label(save(".ply", f"{head}end_header\n".encode() + source))
    added = "property int label\nproperty float confidence\nend_header\n"
    assert out.read_bytes() == (head + added).encode() + expected
