import tracemalloc

import numpy as np
import pytest

import pointflow
from pointflow.data.scans.ground import height_above_ground
from pointflow.data.scans.tiling import localise

TERRAINS = {
    "flat": lambda x, y: 0 * x,
    "steep": lambda x, y: 0.18 * x - 0.24 * y,
    "hills": lambda x, y: 4 * np.sin(x / 20) * np.cos(y / 25),
}


def heights(xyz):
    return height_above_ground(localise(xyz)[1])


def survey(terrain, side=100, density=8):
    """Points, and their true heights: bare ground, to be built on."""
    random = np.random.default_rng(0)
    x, y = random.uniform(0, side, (2, int(side * side * density)))
    return np.column_stack([x, y, TERRAINS[terrain](x, y)]), random.normal(0, 0.02, len(x))


def errors(ground, true):
    return np.abs(heights(ground + np.outer(true, [0, 0, 1])) - true)


@pytest.mark.parametrize("terrain", TERRAINS)
def test_ground_is_found_under_a_forest(terrain):
    ground, true = survey(terrain)
    random = np.random.default_rng(1)
    true += (random.random(len(true)) < 0.85) * random.uniform(0.3, 20, len(true))
    assert np.percentile(errors(ground, true), 99) < 0.08


@pytest.mark.parametrize("terrain", ["flat", "steep"])
@pytest.mark.parametrize(("start", "end"), [(20, 180), (0, 90), (150, 200)])
def test_a_roof_is_not_ground_however_wide_or_close_to_the_edge(terrain, start, end):
    ground, true = survey(terrain, side=200, density=3)
    true += 6 * ((ground[:, :2] >= start) & (ground[:, :2] <= end)).all(axis=1)
    assert errors(ground, true).max() < 0.25


@pytest.mark.parametrize("step", [1.2, -3])
def test_a_terrace_and_a_pit_are_ground(step):
    ground, true = survey("flat")
    inset = np.abs(ground[:, :2] - 50).max(axis=1) - 12
    ground[:, 2] += step * (inset < 0)
    assert errors(ground, true)[np.abs(inset) > 4].max() < 0.1


@pytest.mark.parametrize("spread", [1, 25])
def test_strays_underground_move_nothing(spread):
    ground, true = survey("steep", side=50)
    strays = np.argsort(np.abs(ground[:, :2] - 25).max(axis=1) > spread, kind="stable")[:10]
    true[strays] = -50
    assert errors(ground, true).max() < 0.08


def test_a_sparse_scan_and_a_small_room_have_their_ground():
    assert np.percentile(errors(*survey("hills", side=300, density=0.3)), 99) < 0.3
    ground, true = survey("flat", side=3, density=500)
    assert errors(ground, true + np.resize([0, 0.75, 2.6], len(true))).max() < 0.03


def test_memory_follows_the_points_and_not_their_bounding_box():
    random = np.random.default_rng(0)
    along, across = random.uniform([0, 0], [3000, 5], (100_000, 2)).T
    corridor = np.column_stack([along + across, along - across, 10 * np.sin(along / 100)])
    xyz = np.vstack([corridor, [[-700_000, -6_000_000, 500]]])
    tracemalloc.start()
    found, peak = heights(xyz), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.abs(found).max() < 0.05 and peak < 500 * len(xyz)


@pytest.mark.parametrize("slope", [0, 0.3])
def test_heights_agree_with_a_national_surveys_classes(real_data, slope):
    """Its ground is class 2, and its vegetation is classes 3 to 5, divided at 0.5 and 1.5 m."""
    for file in sorted(real_data.glob("lidar/train/*.laz")):
        cloud = pointflow.read(file)
        codes = cloud.attributes["classification"]
        found = heights(cloud.xyz + np.outer(cloud.xyz[:, 0], [0, 0, slope]))
        plants = np.isin(codes, [3, 4, 5])
        assert np.percentile(np.abs(found[codes == 2]), 95) < 0.07
        assert np.mean(np.digitize(found[plants], [0.5, 1.5]) + 3 == codes[plants]) > 0.98
        assert np.mean(found[codes == 6] > 1.5) > 0.9
