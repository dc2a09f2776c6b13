import struct

import numpy as np
import pytest

from pointflow.data.formats import lzf, read, write_labelled
from pointflow.errors import InputError

ENCODINGS = ["ascii", "binary", "binary_compressed"]
HEADER = """# .PCD v0.7
VERSION 0.7
FIELDS x y z rgb _ Histogram
SIZE 8 4 4 4 1 2
TYPE F F F F U I
COUNT 1 1 1 1 1 2
WIDTH 1
HEIGHT 2
VIEWPOINT 1 2 3 0 1 0 0
POINTS 2
DATA {}
"""
(ORANGE,) = struct.unpack("<f", bytes([10, 128, 255, 0]))
LAYOUTS = ["<d", "<f", "<f", "<f", "<B", "<2h"]
POINTS = [
    [[6277500.01], [2], [3], [ORANGE], [0], [-1, 2]],
    [[4], [np.nan], [6], [0], [0], [3, 4]],
]


def pcd(encoding):
    cells = [[struct.pack(f, *v) for f, v in zip(LAYOUTS, point, strict=True)] for point in POINTS]
    if encoding == "ascii":
        body = "".join(" ".join(str(v) for c in p for v in c) + "\n" for p in POINTS).encode()
    elif encoding == "binary":
        body = b"".join(cells[0] + cells[1])
    else:
        raw = b"".join(a + b for a, b in zip(*cells, strict=True))
        packed = b"".join(bytes([0, byte]) for byte in raw)
        body = struct.pack("<II", len(packed), len(raw)) + packed
    return HEADER.format(encoding).encode() + body


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_the_encodings_agree(load, encoding):
    cloud = load(".pcd", pcd(encoding))
    np.testing.assert_equal(cloud.xyz, [[6277500.01, 2, 3], [4, np.nan, 6]])
    assert {name: values.tolist() for name, values in cloud.attributes.items()} == {
        "colour": [[255, 128, 10], [0, 0, 0]],
        "histogram": [[-1, 2], [3, 4]],
    }


def test_zero_padding_is_not_points(load):
    assert len(load(".pcd", pcd("binary") + bytes(4000)).xyz) == 2


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"POINTS 2", b"POINTS 2000000000000", "the header declares"),
        (b"POINTS 2", b"POINTS 1", "the header declares"),
        (b"SIZE 8 4", b"SIZE 8", "SIZE line"),
    ],
)
def test_bad_headers_are_explained(refusal, encoding, old, new, message):
    assert message in refusal(".pcd", pcd(encoding).replace(old, new))


def test_lzf_repeats_may_overlap_their_own_output():
    assert lzf.decompress(b"\x01ab" + b"\x20\x01" + b"\xe0\x02\x00", 16) == b"ababa" + b"a" * 11


@pytest.mark.parametrize(
    ("packed", "size"),
    [(b"\x01a", 2), (b"\x00a\x20\x01", 4), (b"\x00a\xe0", 9), (b"\x01ab", 1), (b"\x00a", 2**40)],
)
def test_lzf_stays_inside_its_buffers(packed, size):
    with pytest.raises(InputError, match="do not expand"):
        lzf.decompress(packed, size)


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_damage(check_damage, encoding):
    check_damage(".pcd", pcd(encoding), undetectable=int(encoding == "ascii"))


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_an_organised_cloud_keeps_its_shape_and_its_holes(save, tmp_path, encoding):
    target = tmp_path / "out.pcd"
    write_labelled(save(".pcd", pcd(encoding)), target, np.array([40, -1]), np.array([0.75, 0.9]))
    assert target.read_bytes().splitlines()[2:11] == [
        b"FIELDS x y z rgb _ Histogram label confidence",
        b"SIZE 8 4 4 4 1 2 4 4",
        b"TYPE F F F F U I I F",
        b"COUNT 1 1 1 1 1 2 1 1",
        *HEADER.format(encoding).encode().splitlines()[6:],
    ]
    cloud = read(target)
    np.testing.assert_equal(cloud.xyz, [[6277500.01, 2, 3], [4, np.nan, 6]])
    assert cloud.attributes["label"].tolist() == [40, -1]
    assert cloud.attributes["confidence"].tolist() == [0.75, 0]
