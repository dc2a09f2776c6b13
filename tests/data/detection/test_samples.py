from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pointflow.config.detection3d import DetectionAugmentation, DetectionSampling
from pointflow.data.datasets.sunrgbd import SunRgbd
from pointflow.data.detection.augment import augment
from pointflow.data.detection.batches import collate
from pointflow.data.detection.samples import BoxedCloud, Sample, draw, read_scene
from tests.detectors import frames


@pytest.fixture(scope="module")
def real_frames(real_data):
    dataset = SunRgbd(real_data / "sunrgbd/sunrgbd_trainval")
    rows = (row for source in dataset.survey().sources for row in dataset.rows(source))
    return [read_scene(row) for row in rows if isinstance(row, dict)]


def pixel_positions(sample):
    return collate([sample], DetectionSampling()).views.xyz()[0].numpy()


def in_box_units(sample):
    """(P, G, 3). The sign across the heading is dropped, since a mirror changes it."""
    offsets = sample.xyz[:, None] - sample.boxes[:, :3]
    flat = (offsets[..., 0] + 1j * offsets[..., 1]) * np.exp(-1j * sample.boxes[:, 6])
    return np.stack([flat.real, np.abs(flat.imag), offsets[..., 2]], axis=2) / sample.boxes[:, 3:6]


@pytest.mark.parametrize(
    ("mirror", "rotate", "scale"), list(product(["none", "x", "xy"], [0, 180], [1, 1.5]))
)
def test_real_points_stay_with_their_pixels_and_their_boxes(real_frames, mirror, rotate, scale):
    settings = DetectionAugmentation(mirror=mirror, rotate=rotate, scale=[1, scale], colour=False)
    for seed, frame in enumerate(real_frames):
        random = np.random.default_rng(seed)
        before = draw(frame, DetectionSampling(points=2000, colour=True), True, random)
        after = augment(before, random, settings, upright=False)
        columns, rows = after.view.pixels.T
        assert np.array_equal(after.view.colour[rows, columns], (255 * after.colour).round())
        assert_allclose(pixel_positions(after)[rows, columns], after.xyz, atol=1e-5)
        assert_allclose(
            after.view.depth[rows, columns], frame.camera.project(before.xyz)[2], atol=1e-5
        )
        assert_allclose(in_box_units(after), in_box_units(before), atol=1e-4)


def test_a_resized_and_recoloured_image_keeps_its_points(real_frames):
    random, sampling = np.random.default_rng(0), DetectionSampling(colour=True, image_side=243)
    for frame in real_frames:
        sample = augment(
            draw(frame, sampling, True, random), random, DetectionAugmentation(), False
        )
        columns, rows = sample.view.pixels.T
        assert sample.view.depth.shape == (176, 243)
        # A pixel is now three wide: 17 mm at 3 m.
        gaps = np.linalg.norm(pixel_positions(sample)[rows, columns] - sample.xyz, axis=1)
        assert np.median(gaps) < 0.017
        lit = sample.colour.any(axis=1)
        assert 0.6 < lit.mean() < 0.72
        assert (
            np.median(np.abs(sample.view.colour[rows, columns] / 255 - sample.colour)[lit]) < 0.02
        )


def test_augmentation_mirrors_half_the_time_and_turns_and_scales_within_its_bounds():
    sample = Sample(np.eye(3, dtype=np.float32), np.zeros((0, 7)), np.zeros(0))
    random = np.random.default_rng(0)
    axes = np.array(
        [augment(sample, random, DetectionAugmentation(), False).xyz for _ in range(400)]
    )
    assert 0.4 < (np.linalg.det(axes) < 0).mean() < 0.6
    assert 29 < np.abs(np.degrees(np.arctan2(axes[:, 1, 0], axes[:, 1, 1]))).max() <= 30
    assert_allclose([axes[:, 2, 2].min(), axes[:, 2, 2].max()], [0.85, 1.15], atol=0.005)


@pytest.mark.parametrize("seed", range(5))
def test_an_upright_box_becomes_the_hull_of_its_turned_corners(seed):
    corners = np.float32(list(product((1, 3), (2, 3), (0, 4))))
    sample = Sample(corners, np.float32([[2, 2.5, 2, 2, 1, 4, 0]]), np.zeros(1))
    turned = augment(sample, np.random.default_rng(seed), DetectionAugmentation(mirror="xy"), True)
    low, high = turned.xyz.min(axis=0), turned.xyz.max(axis=0)
    assert_allclose(turned.boxes[0], [*(low + high) / 2, *high - low, 0], atol=1e-5)


def test_points_come_in_random_order_and_repeat_only_when_too_few():
    cloud = BoxedCloud(np.arange(60, dtype=np.float32).reshape(20, 3), instance=np.arange(20))
    many = draw(cloud, DetectionSampling(points=40), False, np.random.default_rng(0))
    assert np.bincount(many.instance).tolist() == [2] * 20
    assert np.array_equal(many.xyz[:, 0], 3 * many.instance)
    assert many.instance[:20].tolist() != list(range(20))


def test_height_starts_from_the_lowest_hundredth():
    xyz = np.zeros((10_001, 3), np.float32)
    xyz[:, 2] = np.arange(10_001) - 500
    scenes = collate([Sample(xyz, np.zeros((0, 7)), np.zeros(0))], DetectionSampling())
    assert scenes.clouds.features[[0, 99], 0].tolist() == pytest.approx([-99, 0], abs=1e-3)
    assert scenes.truth.labels.tolist() == [[-1]]


def test_images_are_padded_with_pixels_that_have_no_depth(tmp_path):
    frame, random = read_scene(frames(tmp_path)[0]), np.random.default_rng(0)
    samples = [
        draw(frame, DetectionSampling(points=16, image_side=side), True, random)
        for side in (20, 44)
    ]
    images = collate(samples, DetectionSampling()).views.images()
    assert images.shape == (2, 4, 40, 48)
    assert not images[0, :, 15:].any() and not images[0, :, :, 20:].any()
    assert_allclose(8 * images[0, 3, :15, :20], samples[0].view.depth)
