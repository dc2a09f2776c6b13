import subprocess
import sys

import numpy as np
import pytest

from pointflow.data.formats import Cloud
from pointflow.data.repairs import summarise
from pointflow.data.scans import to_tiles
from pointflow.errors import InputError


def strip(count):
    """In whole centimetres, so that many points tie."""
    return np.random.default_rng(0).integers(0, [900, 200, 300], (count, 3)) / 100


def joined(rows, column):
    return np.concatenate([row[column] for row in rows])


def halves_by_sorting(xyz, members, depth):
    if not depth:
        return [members]
    axis = int(np.ptp(xyz[members, 1]) > np.ptp(xyz[members, 0]))
    ranked = members[np.argsort(xyz[members, axis], kind="stable")]
    sides = np.split(ranked, [len(members) // 2])
    return [tile for side in sides for tile in halves_by_sorting(xyz, np.sort(side), depth - 1)]


@pytest.mark.parametrize(("count", "depth"), [(16, 4), (5001, 4), (2**18, 4), (2**18 + 1, 5)])
def test_tiles_are_the_halves_that_sorting_gives(count, depth):
    xyz = strip(count)
    rows = to_tiles(Cloud(xyz), "scan", [], {})
    expected = halves_by_sorting((xyz - xyz.min(axis=0)).astype("f4"), np.arange(count), depth)
    assert [row["index"].tolist() for row in rows] == [tile.tolist() for tile in expected]
    for row in rows:
        np.testing.assert_allclose(row["xyz"] + row["origin"], xyz[row["index"]], atol=1e-6)
        assert (row["low"] == row["xyz"].min(0)).all() and (row["high"] == row["xyz"].max(0)).all()
        assert (row["origin"] == xyz.min(axis=0)).all() and (row["label"] == -1).all()


@pytest.mark.parametrize(("count", "tiles"), [(1, 1), (5, 5), (100, 16)])
def test_a_few_points_in_one_place_are_still_tiled(count, tiles):
    rows = to_tiles(Cloud(np.ones((count, 3))), "scan", ["height"], {})
    assert len(rows) == tiles and joined(rows, "index").tolist() == list(range(count))
    assert np.abs(joined(rows, "height")).max() < 1e-6


def test_moving_a_scan_across_the_earth_changes_no_bit():
    here, there = (
        to_tiles(Cloud(strip(4000) + move), "scan", ["height"], {})
        for move in (0, np.array([654_321.37, 6_000_000.11, 812.53]))
    )
    for column in ("xyz", "index", "height"):
        assert joined(here, column).tobytes() == joined(there, column).tobytes()


def test_a_stray_point_at_zero_costs_the_others_no_precision():
    xyz = np.vstack([strip(500) + np.array([770_000, 6_277_000, 0]), [0, 0, 0]])
    rows = to_tiles(Cloud(xyz), "scan", [], {})
    errors = np.abs(joined(rows, "xyz") + rows[0]["origin"] - xyz[joined(rows, "index")])
    assert errors[joined(rows, "index") < 500].max() < 1e-6


def test_points_with_no_place_are_left_out_and_reported():
    xyz, repairs = strip(40), []
    xyz[[3, 7, 8], [0, 1, 2]] = np.nan, -np.inf, np.finfo(np.float32).max
    cloud = Cloud(xyz, {"time": np.arange(40)})
    rows = to_tiles(cloud, "a.ply", ["time"], {}, np.arange(40), repairs)
    index = joined(rows, "index")
    assert set(range(40)) - set(index) == {3, 7, 8}
    assert (joined(rows, "label") == index).all() and (joined(rows, "time") == index).all()
    assert summarise(repairs) == ["Points left out for a NaN or infinite coordinate: 3, in a.ply."]
    with pytest.raises(InputError, match="has no point with finite"):
        to_tiles(Cloud(xyz * np.nan), "a.ply", [], {})


def test_tiling_imports_neither_torch_nor_open3d():
    code = "import sys, pointflow.data.scans.ground\n"
    code += "sys.exit(bool({'torch', 'open3d'} & {*sys.modules}))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
