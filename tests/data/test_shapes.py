import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pointflow.data.formats import Cloud
from pointflow.data.shapes import to_shape
from pointflow.errors import InputError


def shape_of(cloud, points=4000, normals=False, up="z", shuffled=False):
    return to_shape(cloud, "a.off", points, normals, up, shuffled)


def test_a_surface_is_sampled_evenly_by_area():
    # A floor triangle of area 1/2, and a wall triangle of area 3/2.
    vertices = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 3]], float)
    shape = shape_of(Cloud(vertices, {}, np.array([[0, 1, 2], [0, 2, 3]])), 20_000, normals=True)
    on_floor = (shape["normal"] == [0, 0, 1]).all(axis=1)
    assert (shape["normal"][~on_floor] == [1, 0, 0]).all()
    assert on_floor.mean() == pytest.approx(1 / 4, abs=0.01)
    heights = shape["xyz"][~on_floor, 2] - shape["xyz"][:, 2].min()
    assert heights.mean() / heights.max() == pytest.approx(1 / 3, abs=0.01)  # the centroid


@given(st.integers(0, 999), st.integers(2, 200), st.floats(0.01, 100))
def test_position_and_size_do_not_matter(seed, count, size):
    xyz = np.random.default_rng(seed).random((count, 3))
    shape = shape_of(Cloud(xyz), points=50)["xyz"]
    assert len(np.unique(shape, axis=0)) == min(count, 50)
    assert np.linalg.norm(shape, axis=1).max() == pytest.approx(1)
    np.testing.assert_allclose(shape.mean(axis=0), 0, atol=1e-6)
    moved = shape_of(Cloud(xyz * size + 6_000_000), points=50)["xyz"]
    np.testing.assert_allclose(moved, shape, atol=1e-5)


def test_y_up_is_turned_and_not_mirrored():
    axes = np.concatenate([np.eye(3), -np.eye(3)])
    shape = shape_of(Cloud(axes, {"normal": axes}), normals=True, up="y", shuffled=True)
    for turned in shape.values():
        assert turned[:3].tolist() == [[1, 0, 0], [0, 0, 1], [0, -1, 0]]


def test_a_sorted_scan_is_sampled_from_end_to_end():
    xyz = np.zeros((1000, 3))
    xyz[500:, 0] = 1
    assert 20 < (shape_of(Cloud(xyz), points=100)["xyz"][:, 0] > 0).sum() < 80


def test_a_single_point_stays_finite():
    assert shape_of(Cloud(np.full((1, 3), 5.0)))["xyz"].tolist() == [[0, 0, 0]]


@pytest.mark.parametrize(
    ("cloud", "message"),
    [
        (Cloud(np.array([[0, 0, 0], [0, np.inf, 0]])), r"point 2 has a coordinate .*\(1 of 2"),
        (Cloud(np.ones((3, 3)), {}, np.array([[0, 1, 2]])), "no measurable area"),
        (Cloud(np.eye(3), {"intensity": np.ones(3)}), r"no normals \(found: x, y, z, intensity\)"),
        (Cloud(np.eye(3), {"normal": np.full((3, 3), np.nan)}), "point 1 has a normal"),
    ],
)
def test_an_unusable_file_is_named(cloud, message):
    with pytest.raises(InputError, match=f"a.off.*{message}"):
        shape_of(cloud, normals=True)
