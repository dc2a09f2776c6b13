"""Files as real tools wrote them, against other readers and against their bytes read by hand."""

import struct

import laspy
import numpy as np
import pytest

from pointflow.data.formats import count, read

NORMAL, COLOUR = ("normal", 3), ("colour", 3)
TEXT = {  # The lines that hold the points, and the attributes' widths.
    "autzen.pts": (slice(1, None), [("intensity", 1), COLOUR]),
    "diamond.xyz": (slice(None), [(f"column_{place}", 1) for place in (4, 5, 6)]),
    "utm17_1.txt": (slice(1, None), []),
    "bun0.pcd": (slice(11, None), [NORMAL, ("curvature", 1)]),
    "text_extradim.ply": (slice(-1, None), [NORMAL, COLOUR, ("alpha", 1), ("omg", 1)]),
    "platonic_shelf_ascii.ply": (slice(-50, None), []),
}


@pytest.fixture
def formats(real_data):
    return real_data / "formats"


@pytest.fixture(scope="module")
def open3d():
    return pytest.importorskip("open3d", exc_type=ImportError)


def body(path, last_line=b"end_header\n"):
    return path.read_bytes().partition(last_line)[2]


def assert_holds(cloud, xyz, **attributes):
    np.testing.assert_array_equal(cloud.xyz, np.asarray(xyz, np.float64), strict=True)
    assert set(cloud.attributes) == set(attributes)
    for name, values in attributes.items():
        np.testing.assert_array_equal(cloud.attributes[name], values, name)


def test_modelnet_meshes_match_a_naive_reading(real_data):
    paths = [*real_data.glob("modelnet10_meshes/*/*/*.off"), real_data / "formats/bathtub_0002.off"]
    assert len(paths) == 281
    for path in paths:
        words = path.read_text().removeprefix("OFF").split()
        end = 3 + 3 * int(words[0])
        cloud = read(path)
        assert cloud.xyz.ravel().tolist() == list(map(float, words[3:end]))
        faces = np.array(list(map(int, words[end:]))).reshape(int(words[1]), 4)
        np.testing.assert_array_equal(cloud.triangles, faces[:, 1:])


def test_half_precision_shapes_match_numpy(real_data):
    path = min(real_data.glob("modelnet40/bed/test/*.npy"))
    assert_holds(read(path), np.load(path))


@pytest.mark.parametrize("name", TEXT)
def test_text_matches_numpy(formats, name):
    rows, widths = TEXT[name]
    lines = (formats / name).read_text().replace(",", " ").strip().splitlines()
    table = np.loadtxt(lines[rows], ndmin=2)
    xyz, *parts, rest = np.split(table, np.cumsum([3, *(width for _, width in widths)]), axis=1)
    assert not rest.size
    columns = [part if part.shape[1] > 1 else part[:, 0] for part in parts]
    assert_holds(read(formats / name), xyz, **dict(zip(dict(widths), columns, strict=True)))


def test_the_three_shelves_agree(formats):
    text = read(formats / "platonic_shelf_ascii.ply")
    assert text.triangles.shape == (80, 3)
    for name, order, rows in [("", "<", slice(-1200, None)), ("_big_endian", ">", slice(1200))]:
        cloud = read(path := formats / f"platonic_shelf{name}.ply")
        assert_holds(cloud, np.frombuffer(body(path)[rows], f"{order}f8").reshape(50, 3))
        np.testing.assert_allclose(cloud.xyz, text.xyz, rtol=1e-12)
        np.testing.assert_array_equal(cloud.triangles, text.triangles)


def test_cubes_have_a_cubes_corners_and_area(formats):
    rows = [line.split() for line in (formats / "box.obj").read_text().splitlines()]
    for name, side, corners in [
        ("box.obj", 1, [row[1:] for row in rows if row[:1] == ["v"]]),
        ("cube.ply", 2, np.frombuffer(body(formats / "cube.ply"), "<f4", 72).reshape(24, 3)),
    ]:
        assert_holds(cloud := read(formats / name), corners)
        a, b, c = cloud.xyz[cloud.triangles.T]
        area = np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2
        assert area == pytest.approx(6 * side**2)


def test_binary_pcd_matches_its_bytes(formats):
    data = body(formats / "colored_cloud.pcd", b"DATA binary\n")
    rows = np.array(list(struct.iter_unpack("<3f4B4f", data[: 1000 * 32])))
    assert_holds(
        read(formats / "colored_cloud.pcd"),
        rows[:, :3],
        colour=rows[:, [5, 4, 3]],
        normal=rows[:, 7:10],
        curvature=rows[:, 10],
    )


@pytest.mark.parametrize("name", ["bun0", "car6", "colored_cloud", "milk_color"])
def test_open3d_agrees_on_pcd_before_and_after_labelling(formats, open3d, label, name):
    cloud = read(path := formats / f"{name}.pcd")
    for peer in (open3d.t.io.read_point_cloud(str(each)).point for each in (path, label(path))):
        np.testing.assert_array_equal(cloud.xyz.astype("f4"), peer.positions.numpy())
        if "color" in name:
            np.testing.assert_array_equal(cloud.attributes["colour"], peer.colors.numpy())
    assert peer.label.numpy()[:4, 0].tolist() == [1, 2, 3, 1]


def test_open3d_reads_a_labelled_mesh(formats, open3d, label):
    cloud, target = read(formats / "box.obj"), str(label(formats / "box.obj"))
    mesh = open3d.io.read_triangle_mesh(target)
    np.testing.assert_array_equal(mesh.vertices, cloud.xyz)
    np.testing.assert_array_equal(mesh.triangles, cloud.triangles)
    assert open3d.t.io.read_point_cloud(target).point.label.numpy()[:4, 0].tolist() == [1, 2, 3, 1]


def test_kitti_matches_its_bytes(formats):
    rows = np.array(list(struct.iter_unpack("<4f", (formats / "000008.bin").read_bytes())))
    assert len(rows) == 17_238
    assert_holds(read(formats / "000008.bin"), rows[:, :3], intensity=rows[:, 3])


def test_e57_matches_its_bytes(formats):
    pytest.importorskip("pye57")
    data = (formats / "A_B.e57").read_bytes()
    # Each scan is one packet, which holds four columns of floats and then three of bytes.
    scans = [struct.unpack_from(f"<{4 * n}f{3 * n}B", data, at) for at, n in [(100, 2), (192, 4)]]
    rows = np.hstack([np.reshape(scan, (7, -1)) for scan in scans]).T
    assert_holds(
        read(formats / "A_B.e57"),
        rows[:, :3],
        intensity=rows[:, 3],
        colour=rows[:, 4:],
        scan=[0, 0, 1, 1, 1, 1],
    )


def test_las_matches_its_bytes(formats):
    data = (formats / "1.2-with-color.las").read_bytes()
    scales, offsets = np.frombuffer(data, "<f8", 6, 131).reshape(2, 3)
    rows = np.array(list(struct.iter_unpack("<3iHBBbBHd3H", data[-1065 * 34 :])))
    cloud = read(formats / "1.2-with-color.las")
    np.testing.assert_array_equal(cloud.xyz, rows[:, :3] * scales + offsets)
    names = "intensity", "classification", "gps_time", "colour"
    np.testing.assert_equal(
        [cloud.attributes[n] for n in names], [*rows.T[[3, 5, 9]], rows[:, 10:]]
    )


def test_lidar_matches_laspy(real_data):
    for path in [real_data / "formats/1.2-with-color.las", *real_data.glob("lidar/*/*.laz")]:
        cloud, peer = read(path), laspy.read(path)
        fields = {
            name: np.array(peer[name]) for name in list(peer.point_format.dimension_names)[3:]
        }
        colour = np.column_stack([fields.pop(part) for part in ("red", "green", "blue")])
        assert_holds(cloud, peer.xyz, colour=colour, **fields)
        assert ('"EPSG","2154"' in (cloud.crs or "")) == (path.suffix == ".laz")


def test_every_file_is_counted_and_takes_labels(real_data, label):
    pytest.importorskip("pye57")
    paths = [*real_data.glob("formats/*"), min(real_data.glob("lidar/test/*"))]
    assert len(paths) == 18
    for path in paths:
        assert count(path) in (None, len(read(path).xyz))
        label(label(path))
