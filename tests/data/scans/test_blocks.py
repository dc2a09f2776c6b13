import numpy as np
import pytest

from pointflow.data.formats import Cloud
from pointflow.data.scans import to_tiles
from pointflow.data.scans.blocks import blocks


def cut(xyz, tmp_path, margin=0.05, most=2000, **attributes):
    runs = [
        Cloud(xyz[at : at + 700], {name: each[at : at + 700] for name, each in attributes.items()})
        for at in range(0, len(xyz), 700)
    ]
    return list(blocks(runs, tmp_path, margin, most))


def scattered(kind, random, count=20_000):
    xyz = random.random((count, 3))
    match kind:
        case "line":
            xyz[:, 0] = 0.5
        case "grid":
            xyz = (xyz * 12).round() / 12
        case "hot spot":
            xyz[: count // 2] = 0.5 + xyz[: count // 2] / 1000
        case "strays":
            xyz[:5] *= 1e9
            xyz[5:9, 0] = [np.nan, np.inf, -np.inf, np.nan]
    return xyz + np.array([770_000, 6_277_500, 0])


@pytest.mark.parametrize("kind", ["even", "line", "grid", "hot spot", "strays"])
def test_each_point_has_one_block_of_bounded_size(kind, tmp_path):
    xyz = scattered(kind, np.random.default_rng(0))
    colour = np.random.default_rng(1).integers(256, size=xyz.shape, dtype=np.uint8)
    found = cut(xyz, tmp_path, colour=colour, index=-np.arange(len(xyz)))
    owned = np.concatenate([block.index[: block.own] for block in found])
    assert sorted(owned) == list(range(len(xyz)))
    for block in found:
        assert block.own <= 2000 + 4 and len(block.index) <= 2 * 2000 + 4
        np.testing.assert_array_equal(block.cloud.xyz, xyz[block.index])
        np.testing.assert_array_equal(block.cloud.attributes["colour"], colour[block.index])
        np.testing.assert_array_equal(block.cloud.attributes["index"], -block.index.astype(int))
    assert not list(tmp_path.iterdir())


def test_a_margin_holds_every_point_near_the_block(tmp_path):
    xyz = scattered("even", np.random.default_rng(0))
    for block in cut(xyz, tmp_path, margin=0.03):
        own = block.cloud.xyz[: block.own, :2]
        near = (xyz[:, :2] > own.min(axis=0) - 0.03) & (xyz[:, :2] < own.max(axis=0) + 0.03)
        assert set(np.flatnonzero(near.all(axis=1))) <= set(block.index)
        assert len(block.index) < 1.1 * near.all(axis=1).sum()


@pytest.mark.parametrize("gap", [[0, 0, np.nan], [50, 0, np.inf], [3.4e38] * 3, [np.nan] * 3])
def test_missing_points_are_counted_once_and_leave_no_block_empty(gap, tmp_path):
    xyz, repairs = np.random.default_rng(0).random((12_000, 3)), []
    xyz[::2] += gap
    rows = [
        row
        for block in cut(xyz, tmp_path)
        for row in to_tiles(block.cloud, "scan", [], {}, None, repairs, block)
    ]
    own = np.concatenate([row["index"] for row in rows if row["split"] != "margin"])
    assert sorted(own) == list(range(1, 12_000, 2))
    assert sum(repair.count for repair in repairs) == 6000


def test_coinciding_points_stay_together(tmp_path):
    [block] = cut(np.ones((5000, 3)), tmp_path)
    assert block.own == 5000


def test_a_small_scan_is_one_block_in_its_own_order(tmp_path):
    xyz = scattered("even", np.random.default_rng(0), 2000)
    [block] = cut(xyz, tmp_path)
    np.testing.assert_array_equal(block.cloud.xyz, xyz)


def test_a_dark_block_takes_its_colour_range_from_the_whole_scan(tmp_path):
    xyz = np.random.default_rng(0).random((8000, 3))
    colour = np.where(xyz[:, :1] < 0.4, [0, 0, 0], np.where(xyz[:, :1] < 0.8, 200, 51_200))
    colour[0], stored = 0, colour.astype(np.float32)
    stored[0] = np.inf
    for block in cut(xyz * [10, 1, 1], tmp_path, most=1000, colour=stored):
        rows = to_tiles(block.cloud, "scan", ["colour"], {}, block=block)
        for row in rows:
            np.testing.assert_array_equal(row["colour"], colour[row["index"]] // 256)
        own = np.concatenate([row["index"] for row in rows if row["split"] != "margin"])
        assert sorted(own) == sorted(block.index[: block.own])
