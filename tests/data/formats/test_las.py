import io
import struct
import sys

import laspy
import lazrs
import numpy as np
import psutil
import pytest
from laspy.vlrs.vlrlist import VLRList

from pointflow.data.formats import check_codes, count, labelled_name, read, stream, write_labelled
from pointflow.errors import InputError


def xyz(points):
    return np.arange(points * 3).reshape(-1, 3) / 4 + [770_000, 6_277_500, 0]


def las(suffix, point_format, points=5, extras=False):
    header = laspy.LasHeader(point_format=point_format)
    header.offsets, header.scales = xyz(1)[0], [0.01] * 3
    if extras:
        header.add_extra_dim(laspy.ExtraBytesParams("Height", "f4"))
    data = laspy.LasData(header)
    data.x, data.y, data.z = xyz(points).T
    data.classification = np.arange(points) % 32
    if extras:
        data.Height = np.full(points, 1.5)
    if point_format >= 6:
        data.evlrs = VLRList([laspy.VLR("test", 1, record_data=b"an extended record")])
    return written(data, suffix)


def written(data, suffix):
    file = io.BytesIO()
    data.write(file, do_compress=suffix == ".laz")
    return file.getvalue()


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("point_format", range(11))
def test_every_point_format(load, suffix, point_format):
    cloud = load(suffix, las(suffix, point_format, extras=True))
    np.testing.assert_allclose(cloud.xyz, xyz(5), rtol=0, atol=1e-8)
    assert cloud.attributes["classification"].tolist() == [0, 1, 2, 3, 4]
    assert cloud.attributes["height"].tolist() == [1.5] * 5
    assert ("colour" in cloud.attributes) == (point_format in (2, 3, 5, 7, 8, 10))


@pytest.mark.parametrize("point_format", [0, 6])
@pytest.mark.parametrize("points", [50_000, 50_001])
def test_laz_chunk_boundaries(load, point_format, points):
    cloud = load(".laz", las(".laz", point_format, points))
    np.testing.assert_allclose(cloud.xyz, xyz(points), rtol=0, atol=1e-8)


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


def crashing():
    content = bytearray(las(".laz", 3, points=300, extras=True))
    start = struct.unpack_from("<I", content, 96)[0] + 54
    content[start : start + 64] = b"\xff" * 64
    return content


def test_points_that_crash_the_decoder_are_refused(refusal):
    assert "cannot be decoded" in refusal(".laz", crashing())


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("point_format", [3, 7])
def test_damage(check_damage, suffix, point_format):
    check_damage(suffix, las(suffix, point_format), mutations=150 if suffix == ".las" else 30)


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_a_stream_is_the_file_in_runs(save, suffix):
    path = save(suffix, las(suffix, 6, 120_000))
    runs = [run.xyz for run in stream(path, 50_000)]
    assert (count(path), [len(run) for run in runs]) == (120_000, [50_000, 50_000, 20_000])
    np.testing.assert_allclose(np.vstack(runs), xyz(120_000), rtol=0, atol=1e-8)
    np.testing.assert_equal([run.xyz for run in stream(path, 50_000, every=2)], runs[::2])


def test_an_abandoned_stream_leaves_no_decoder_behind(save):
    runs = stream(save(".laz", las(".laz", 0, 120_000)), 1)
    before = set(psutil.Process().children())
    next(runs)
    assert set(psutil.Process().children()) > before
    runs.close()
    assert set(psutil.Process().children()) == before


@pytest.mark.parametrize(
    ("keys", "crs"),
    [
        ({2048: 4171, 3072: 2154}, "EPSG:2154"),
        ({2048: 4326}, "EPSG:4326"),
        ({2048: 4171, 3072: 32767}, None),
    ],
)
def test_geotiff_keys_name_the_coordinate_system(load, keys, crs):
    data = laspy.read(las(".las", 3))
    rows = [(1, 1, 0, len(keys)), *((key, 0, 1, value) for key, value in keys.items())]
    data.vlrs.append(laspy.VLR("LASF_Projection", 34735, "", np.array(rows, "<u2").tobytes()))
    assert load(".las", written(data, ".las")).crs == crs


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("point_format", range(11))
def test_labelling_changes_only_the_class(save, tmp_path, suffix, point_format):
    rng = np.random.default_rng(point_format)
    data = laspy.read(las(".las", point_format, 400, extras=True))
    data.vlrs.append(laspy.VLR("someone", 7, "their own", b"a record"))
    data.points.array.view("u1")[:] = rng.integers(0, 256, data.points.array.nbytes)
    data.classification = rng.choice([0, 2, 7, 18, 31], 400)
    path = save(suffix, written(data, suffix))
    data, target = laspy.read(path), tmp_path / labelled_name(path)
    codes, confidence = rng.integers(-1, 32, 400), rng.random(400)

    spared = write_labelled(path, target, codes, confidence)

    out, old = laspy.read(target), np.array(data.classification)
    protected = (old == 7) | (old == 18) | (np.array(data.withheld) == 1)
    kept = protected | (codes == -1)
    assert spared == protected.sum()
    np.testing.assert_array_equal(out.classification, np.where(kept, old, codes))
    np.testing.assert_array_equal(out.original_classification, old)
    np.testing.assert_allclose(out.confidence, np.where(kept, 0, confidence), atol=0.00501)
    for name in set(data.point_format.dimension_names) - {"classification"}:
        assert np.array(out[name]).tobytes() == np.array(data[name]).tobytes(), name
    assert out.header.are_points_compressed == (target.suffix == ".laz")
    assert target.suffix == (suffix if point_format < 9 else ".las")
    assert out.vlrs.get_by_id("someone")[0].record_data == b"a record"
    assert [e.record_data for e in out.evlrs or []] == [e.record_data for e in data.evlrs or []]
    assert target.read_bytes()[:94] == path.read_bytes()[:94]


def test_labels_stay_with_their_points_across_runs(save, tmp_path):
    points = 2**20 + 3
    codes = np.lib.format.open_memmap(tmp_path / "codes.npy", "w+", np.int16, (points,))
    codes[:] = np.arange(points) % 251
    data = laspy.LasData(laspy.LasHeader(point_format=6))
    data.X = np.arange(points)
    write_labelled(save(".las", written(data, ".las")), tmp_path / "out.las", codes, codes / 250)
    out = laspy.read(tmp_path / "out.las")
    np.testing.assert_array_equal(out.classification, out.X % 251)


def test_labelling_again_keeps_the_first_classes(save, label):
    out = laspy.read(label(label(label(save(".laz", las(".laz", 6))))))
    assert out.original_classification.tolist() == [0, 1, 2, 3, 4]
    assert out.original_classification_2.tolist() == [1, 2, 3, 1, 2]


def test_undescribed_extra_bytes_stay_in_place(save, tmp_path):
    data = laspy.read(las(".las", 0))
    data.add_extra_dim(laspy.ExtraBytesParams("secret", "9u1"))
    data.secret = np.arange(45).reshape(5, 9)
    path = save(".las", written(data, ".las").replace(b"LASF_Spec", b"not known"))
    write_labelled(path, tmp_path / "out.las", np.full(5, 9), np.ones(5))
    out = laspy.read(tmp_path / "out.las")
    np.testing.assert_array_equal(out.points.array.view("u1").reshape(5, -1)[:, 20:29], data.secret)
    assert out.original_classification.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("suffix", [".las", ".laz"])
def test_waveforms_follow_the_longer_points(save, label, suffix):
    content = bytearray(las(suffix, 4))
    waveforms = struct.pack("<2x16sHQ32x", b"LASF_Spec", 65535, 7) + b"samples"
    struct.pack_into("<Q", content, 227, len(content))
    out = label(save(suffix, content + waveforms)).read_bytes()
    assert out[struct.unpack_from("<Q", out, 227)[0] :] == waveforms


def test_copc_becomes_plain_laz(save, label):
    data = laspy.read(las(".las", 6, 30))
    data.vlrs.insert(0, laspy.VLR("copy", 1, record_data=bytes(160)))
    data.evlrs.insert(0, laspy.VLR("copy", 1000, record_data=bytes(32)))
    data.evlrs.append(laspy.VLR("LASF_Projection", 2112, record_data=b"PROJCS[]\0"))
    # laspy writes neither COPC's records nor its chunks of varying size.
    content = written(data, ".laz").replace(b"copy\0", b"copc\0")
    fixed, varying = (lazrs.LazVlr.new_for_compression(6, 0, each) for each in (False, True))
    (start,), (evlrs,) = (
        struct.unpack_from("<I", content, 96),
        struct.unpack_from("<Q", content, 235),
    )
    file = io.BytesIO()
    file.write(content[:start].replace(fixed.record_data(), varying.record_data()))
    encoder = lazrs.LasZipCompressor(file, varying)
    encoder.compress_chunks([part.tobytes() for part in np.split(data.points.array, [3, 20])])
    encoder.done()
    copc = bytearray(file.getvalue() + content[evlrs:])
    struct.pack_into("<Q", copc, 235, len(file.getvalue()))

    target = label(save(".copc.laz", copc))

    out = laspy.read(target)
    assert (target.name, read(target).crs) == ("scan.laz", "PROJCS[]")
    assert [each.user_id for each in (*out.vlrs, *out.evlrs)] == [
        "LASF_Spec",
        "test",
        "LASF_Projection",
    ]
    np.testing.assert_array_equal(out.xyz, data.xyz)


@pytest.mark.parametrize(("point_format", "highest"), [(0, 31), (5, 31), (6, 255), (8, 255)])
def test_codes_beyond_the_point_format_are_refused(save, tmp_path, point_format, highest):
    path = save(".laz", las(".laz", point_format))
    check_codes(path, [0, highest])
    message = rf"scan.laz: LAS point format {point_format} .* not {highest + 1}\."
    with pytest.raises(InputError, match=message):
        check_codes(path, [2, highest + 1])
    with pytest.raises(InputError, match=message):
        write_labelled(path, tmp_path / "out.laz", np.full(5, highest + 1), np.ones(5))


def test_a_failure_midway_leaves_the_old_output(save, tmp_path):
    (target := tmp_path / "out.laz").write_text("earlier")
    with pytest.raises(InputError, match=r"scan\.laz: .*cannot be decoded"):
        write_labelled(save(".laz", crashing()), target, np.ones(300, int), np.ones(300))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_is_not_blamed_on_the_scan(save, tmp_path, suffix):
    (tmp_path / f".out{suffix}.partial").symlink_to("/dev/full")
    path, ones = save(suffix, las(suffix, 6, 9000)), np.ones(9000, int)
    with pytest.raises(OSError, match=r"Cannot write .*out.* full"):
        write_labelled(path, tmp_path / f"out{suffix}", ones, ones)
