"""Files as real tools wrote them, against other readers and figures taken from them."""

import laspy
import numpy as np
import pytest

from pointflow.data.formats import read


@pytest.fixture
def formats(real_data):
    return real_data / "formats"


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
    np.testing.assert_array_equal(read(path).xyz, np.load(path))


def test_the_three_shelves_agree(formats):
    text = formats / "platonic_shelf_ascii.ply"
    xyz = np.loadtxt(text.read_text().splitlines()[-50:])
    triangles = read(text).triangles
    assert triangles.shape == (80, 3)
    for name in ("platonic_shelf", "platonic_shelf_ascii", "platonic_shelf_big_endian"):
        cloud = read(formats / f"{name}.ply")
        np.testing.assert_allclose(cloud.xyz, xyz, rtol=1e-12)
        np.testing.assert_array_equal(cloud.triangles, triangles)


@pytest.mark.parametrize(("name", "side"), [("box.obj", 1), ("cube.ply", 2)])
def test_cubes_have_a_cubes_area(formats, name, side):
    cloud = read(formats / name)
    a, b, c = cloud.xyz[cloud.triangles.T]
    assert np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() / 2 == pytest.approx(6 * side**2)


def test_extra_ply_properties(formats):
    cloud = read(formats / "text_extradim.ply")
    assert cloud.xyz.tolist() == [[-2.64944, -13.0955, 0.00640115]]
    assert cloud.attributes["colour"].tolist() == [[63, 200, 64]]
    assert cloud.attributes["omg"].tolist() == [1234]
    assert set(cloud.attributes) == {"normal", "colour", "alpha", "omg"}


@pytest.mark.parametrize(
    ("name", "skip", "separator"),
    [("autzen.pts", 1, None), ("diamond.xyz", 0, None), ("utm17_1.txt", 1, ",")],
)
def test_text_matches_numpy(formats, name, skip, separator):
    cloud = read(formats / name)
    expected = np.loadtxt(formats / name, skiprows=skip, delimiter=separator)
    np.testing.assert_array_equal(
        np.column_stack([cloud.xyz, *cloud.attributes.values()]), expected
    )


@pytest.mark.parametrize(
    ("name", "count", "mean", "colour_sums"),
    [  # As Open3D 0.20 reads them.
        ("bun0", 397, [-0.029081, 0.102653, 0.027302], None),
        ("car6", 10031, [-37.393729, -64.561739, -6.295993], None),
        ("colored_cloud", 1000, [-0.218513, -0.513777, 1.210103], [140634, 139284, 136778]),
        ("milk_color", 13704, [-0.05621, -0.136754, 0.774229], [1253588, 1270390, 1299452]),
    ],
)
def test_pcd_matches_open3d(formats, name, count, mean, colour_sums):
    cloud = read(formats / f"{name}.pcd")
    assert len(cloud.xyz) == count
    np.testing.assert_allclose(cloud.xyz.mean(axis=0), mean, rtol=0, atol=1e-6)
    if colour_sums:
        assert cloud.attributes["colour"].sum(axis=0).tolist() == colour_sums


def test_lidar_matches_laspy(real_data):
    for path in [real_data / "formats/1.2-with-color.las", *real_data.glob("lidar/*/*.laz")]:
        cloud, expected = read(path), laspy.read(path)
        np.testing.assert_array_equal(cloud.xyz, expected.xyz)
        np.testing.assert_array_equal(cloud.attributes["classification"], expected.classification)
        np.testing.assert_array_equal(cloud.attributes["colour"][:, 1], expected.green)
