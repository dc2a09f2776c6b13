import sys

import numpy as np
import pytest

from pointflow.data.formats import Cloud
from pointflow.data.scans import normals, to_tiles
from pointflow.errors import InputError


def column(key, xyz=None, triangles=None, repairs=None, **attributes):
    """In the file's order."""
    cloud = Cloud(np.eye(3)[:2] if xyz is None else xyz, attributes, triangles)
    rows = to_tiles(cloud, "a.ply", [key], {"normal_neighbours": 12}, repairs=repairs)
    index, values = (np.concatenate([row[name] for row in rows]) for name in ("index", key))
    return values[index.argsort()]


@pytest.mark.parametrize(
    ("scale", "dtype"),
    [(1, "u1"), (1, "u2"), (1, "f8"), (256, "u2"), (257, "u2"), (257, "f8"), (1 / 255, "f4")],
)
def test_colours_of_any_range_become_the_same_bytes(scale, dtype):
    expected = np.array([[0, 1, 128], [37, 254, 255]])
    found = column("colour", colour=(expected * scale).astype(dtype))
    assert found.dtype == np.uint8 and (found == expected).all()


def test_nearly_black_bytes_are_not_taken_for_fractions():
    assert column("colour", colour=np.eye(3, dtype="u1")[:2]).max() == 1


@pytest.mark.parametrize(
    ("key", "attributes", "message"),
    [
        ("colour", {"colour": np.zeros((2, 3))}, "`colour`: its colour is all zero"),
        ("intensity", {"intensity": np.zeros(2)}, "`intensity`: its intensity is all zero"),
        ("returns", {"return_number": np.zeros(2)}, "`returns`: its return_number is all zero"),
        ("colour", {"colour": np.full((2, 3), -1)}, "colours from -1 to -1"),
        ("intensity", {"time": np.ones(2)}, r"feature `intensity`.*found: x, y, z, time"),
        ("returns", {"return_number": np.ones(2)}, "`returns`: it has no number_of_returns"),
        ("kind", {"kind": np.array(["a", "b"])}, "feature `kind`"),
    ],
)
def test_a_missing_feature_is_named(key, attributes, message):
    with pytest.raises(InputError, match=message):
        column(key, **attributes)


def test_returns_and_other_attributes_keep_their_values():
    returns = column("returns", return_number=np.array([1, 2]), number_of_returns=np.array([3, 4]))
    assert returns.dtype == np.uint8 and returns.tolist() == [[1, 3], [2, 4]]
    repairs = []
    intensity = column("intensity", repairs=repairs, scalar_intensity=np.array([np.nan, 900]))
    assert intensity.dtype == np.float32 and intensity.tolist() == [0, 900]
    assert [repair.count for repair in repairs] == [1]


def test_stored_normals_are_kept_at_unit_length():
    found = column("normal", normal=np.array([[0, 3, -4], [0, 0, 0]]))
    np.testing.assert_allclose(found, [[0, 0.6, -0.8], [0, 0, 0]])


def test_a_meshs_normals_are_weighted_by_area():
    xyz = np.array([[0, 0, 0], [1, 0, 0], [0, 4, 0], [0, 0, 3.0]])
    found = column("normal", xyz, triangles=np.array([[0, 1, 2], [0, 3, 1]]))
    np.testing.assert_allclose(found, [[0, 0.6, 0.8], [0, 0.6, 0.8], [0, 0, 1], [0, 1, 0]])


def test_estimated_normals_of_a_distant_slope_point_up_from_it():
    xy = np.random.default_rng(0).uniform(0, 5, (300, 2))
    found = column("normal", np.column_stack([xy + 6e6, 0.75 * xy[:, 0]]))
    np.testing.assert_allclose(found, [[-0.6, 0, 0.8]] * 300, atol=1e-3)


def test_estimating_a_few_tiles_at_a_time_leaves_no_seams(monkeypatch):
    xyz = np.random.default_rng(0).uniform(0, [20, 20, 0.3], (8000, 3))
    whole = column("normal", xyz)
    monkeypatch.setattr(normals, "_TILES_AT_ONCE", 2)
    np.testing.assert_allclose(column("normal", xyz), whole, atol=1e-6)


@pytest.mark.parametrize(
    ("failure", "mend"),
    [
        ("ModuleNotFoundError('No module named open3d')", "pip install open3d"),
        ("ImportError('libusb-1.0.so.0: cannot open')", "apt-get install .*libusb-1.0-0"),
    ],
)
def test_an_open3d_that_cannot_load_gives_the_install_line(tmp_path, monkeypatch, failure, mend):
    (tmp_path / "open3d.py").write_text(f"raise {failure}")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "open3d", raising=False)
    with pytest.raises(InputError, match=mend):
        column("normal")


def test_copies_of_a_point_share_the_normal_of_their_surface():
    xy = np.random.default_rng(0).uniform(0, 5, (300, 2))
    xy = np.concatenate([xy[[7] * 100], xy, xy[[9] * 100]])
    found = column("normal", np.column_stack([xy, 0.75 * xy[:, 0]]))
    np.testing.assert_allclose(found, [[-0.6, 0, 0.8]] * 500, atol=1e-3)
