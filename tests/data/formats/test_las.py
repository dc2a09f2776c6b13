import io
import struct

import laspy
import numpy as np
import pytest
from laspy.vlrs.vlrlist import VLRList


def xyz(count):
    return np.arange(count * 3).reshape(-1, 3) / 4 + [770_000, 6_277_500, 0]


def las(suffix, point_format, count=5, extras=False):
    header = laspy.LasHeader(point_format=point_format)
    header.offsets, header.scales = xyz(1)[0], [0.01] * 3
    if extras:
        header.add_extra_dim(laspy.ExtraBytesParams("Height", "f4"))
    data = laspy.LasData(header)
    data.x, data.y, data.z = xyz(count).T
    data.classification = np.arange(count) % 32
    if extras:
        data.Height = np.full(count, 1.5)
    if point_format >= 6:
        data.evlrs = VLRList([laspy.VLR("test", 1, record_data=b"an extended record")])
    stream = io.BytesIO()
    data.write(stream, do_compress=suffix == ".laz")
    return stream.getvalue()


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("point_format", range(11))
def test_every_point_format(load, suffix, point_format):
    cloud = load(suffix, las(suffix, point_format, extras=True))
    np.testing.assert_allclose(cloud.xyz, xyz(5), rtol=0, atol=1e-8)
    assert cloud.attributes["classification"].tolist() == [0, 1, 2, 3, 4]
    assert cloud.attributes["height"].tolist() == [1.5] * 5
    assert ("colour" in cloud.attributes) == (point_format in (2, 3, 5, 7, 8, 10))


@pytest.mark.parametrize("point_format", [0, 6])
@pytest.mark.parametrize("count", [50_000, 50_001])
def test_laz_chunk_boundaries(load, point_format, count):
    cloud = load(".laz", las(".laz", point_format, count))
    np.testing.assert_allclose(cloud.xyz, xyz(count), rtol=0, atol=1e-8)


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize(
    ("point_format", "at", "value"),
    [
        (3, 107, 500),
        (3, 107, 2**32 - 1),
        (6, 247, 6),
        (6, 247, 4),
        (3, 100, 2**31),
        (6, 243, 2**31),
    ],
    ids=["more", "billions", "one more", "one fewer", "records", "extended records"],
)
def test_wrong_counts_are_refused(refusal, suffix, point_format, at, value):
    content = bytearray(las(suffix, point_format))
    struct.pack_into("<I", content, at, value)
    assert "damaged" in refusal(suffix, content)


def test_points_that_crash_the_decoder_are_refused(refusal):
    content = bytearray(las(".laz", 3, count=300, extras=True))
    start = struct.unpack_from("<I", content, 96)[0] + 54
    content[start : start + 64] = b"\xff" * 64
    assert "cannot be decoded" in refusal(".laz", content)


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("point_format", [3, 7])
def test_damage(check_damage, suffix, point_format):
    check_damage(suffix, las(suffix, point_format))
