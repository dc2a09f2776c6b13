import colorsys

import numpy as np
import pytest

from pointflow.config.scenes import SceneAugmentation
from pointflow.data.scenes.augment import draw_matrix, recolour, shift_hue
from pointflow.data.scenes.covering import cover, patches
from pointflow.data.scenes.crops import Cropper
from pointflow.data.scenes.scene import Scene
from tests.scenes import scene_of, terrain

COLUMNS = ["xyz", "index"]


def centre_of(crop):
    return (crop.points["xyz"] - crop.offsets @ np.linalg.inv(crop.matrix)).mean(0, float)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("points", [100, 3000, 99_999])
def test_a_crop_is_the_nearest_points_of_the_whole_scan(seed, points):
    xyz, random = np.unique(terrain(20_000), axis=0), np.random.default_rng(seed)
    matrix = draw_matrix(random, SceneAugmentation(slope=0.5, scale=[0.5, 2]))
    crop = Cropper(points, 1e-3, None, COLUMNS, density=0.01).draw(scene_of(xyz), random, matrix)
    nearest = np.sort(np.linalg.norm((xyz - centre_of(crop)) @ matrix, axis=1))[:points]
    assert np.sort(np.linalg.norm(crop.offsets, axis=1)) == pytest.approx(nearest, abs=1e-3)
    assert np.array_equal(xyz[crop.points["index"]], crop.points["xyz"])


def test_a_crop_has_one_point_in_a_voxel_and_reads_few_tiles(monkeypatch):
    scene, read, tiles = scene_of(terrain(2_000_000, side=400)), Scene.read, []
    monkeypatch.setattr(Scene, "read", lambda *given: tiles.extend(given[1]) or read(*given))
    crop = Cropper(1000, 1.0, None, COLUMNS).draw(scene, np.random.default_rng(0), np.eye(3))
    assert len(np.unique(np.floor(crop.offsets), axis=0)) == 1000
    assert len(scene.tiles) == 128 and len(tiles) <= 16


def test_jitter_is_independent_clipped_noise():
    scene, cropper = scene_of(terrain(9000)), Cropper(9000, 1e-4, None, COLUMNS)
    crop = cropper.draw(scene, np.random.default_rng(0), np.eye(3), jitter=0.01)
    noise = crop.offsets - (crop.points["xyz"] - centre_of(crop))
    assert np.cov(noise.T) == pytest.approx(1e-4 * np.eye(3), abs=6e-6)
    assert 0.03 < np.abs(noise).max() < 0.0405


def test_centres_favour_no_dense_spot():
    spot = np.random.default_rng(0).uniform(20, 20.2, (3000, 3))
    scene, random = scene_of(np.r_[terrain(1000), spot]), np.random.default_rng(0)
    cropper = Cropper(16, 1.0, None, COLUMNS)
    heights = [centre_of(cropper.draw(scene, random, np.eye(3)))[2] for _ in range(50)]
    assert np.count_nonzero(np.array(heights) > 10) <= 3  # by points it would be 37


def test_a_column_is_square_and_of_full_height():
    xyz = terrain(20_000) * [1, 1, 100]
    crop = Cropper(9999, 1.0, 4, COLUMNS).draw(scene_of(xyz), np.random.default_rng(1), np.eye(3))
    inside = np.abs(xyz - centre_of(crop).round(6))[:, :2].max(axis=1) <= 2
    assert sorted(crop.points["index"]) == np.flatnonzero(inside).tolist()


def test_patches_own_each_point_once_and_see_all_within_the_margin():
    xyz, cropper = terrain(8000), Cropper(32, 0.1, None, COLUMNS)
    listed, owned = patches(scene_of(xyz), cropper), []
    for patch in listed:
        points, own = patch.read(cropper, margin=3)
        owned += points["index"][:own].tolist()
        gaps = np.linalg.norm(xyz[:, None] - points["xyz"][:own:20], axis=2).min(axis=1)
        assert set(np.flatnonzero(gaps <= 3)) <= set(points["index"]) != set(range(8000))
    assert len(listed) == 8 and sorted(owned) == list(range(8000))


@pytest.mark.parametrize("column", [None, 5])
@pytest.mark.parametrize("blend", [False, True])
def test_crops_cover_every_wanted_point(column, blend):
    xyz = np.r_[terrain(3000), [[9e4, 0, 0]] * 300].astype(np.float32)
    wanted, weight = np.arange(len(xyz)) % 3 > 0, np.zeros(len(xyz))
    cropper = Cropper(200, 0.1, column, COLUMNS)
    for kept, _, weights in cover(xyz, wanted, cropper, blend, np.random.default_rng(0)):
        assert len(set(kept)) == len(kept) <= 200
        weight[kept] += weights
    assert weight[wanted].min() > 0.039


@pytest.mark.parametrize(("turn", "factor"), [(0, 1), (0.3, 1.2), (-0.5, 0.8)])
def test_hue_and_saturation_shift_as_in_colorsys(turn, factor):
    colours = np.random.default_rng(0).integers(0, 5, (200, 3)) / 4
    expected = [
        colorsys.hsv_to_rgb((hue + turn) % 1, min(1, saturation * factor), value)
        for hue, saturation, value in (colorsys.rgb_to_hsv(*each) for each in colours)
    ]
    assert shift_hue(colours, turn, factor) == pytest.approx(np.array(expected), abs=1e-5)


def test_contrast_stretches_each_channel_and_spares_a_flat_one():
    colour = np.float32([[0.4, 0.2, 0.5], [0.6, 0.4, 0.5]])
    blend = np.random.default_rng(0).random(2)[1]
    found = recolour(colour, np.random.default_rng(0), SceneAugmentation(contrast=1))
    assert found == pytest.approx(colour + blend * np.array([[-0.4, -0.2, 0], [0.4, 0.6, 0]]))
