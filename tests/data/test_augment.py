import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from scipy.spatial.transform import Rotation

from pointflow.config.experiments import ShapeAugmentation
from pointflow.data.augment import augment, rotation, vote

SEEDS = st.integers(0, 9999)
XYZ = np.random.default_rng(0).uniform(-1, 1, (40, 3)).astype(np.float32)
XYZ.flags.writeable = False


def augmented(seed, shape=None, **settings):
    """The shape, with an `order` that says where each point came from."""
    shape = (shape or {"xyz": XYZ}) | {"order": np.arange(40)}
    settings = ShapeAugmentation(**({"scale": [1, 1], "shift": 0} | settings))
    return augment(shape, np.random.default_rng(seed), settings)


@pytest.mark.parametrize("axis", range(3))
def test_rotation_agrees_with_scipy(axis):
    expected = Rotation.from_rotvec(0.7 * np.eye(3)[axis]).apply(XYZ.copy())
    np.testing.assert_allclose(XYZ @ rotation(axis, 0.7), expected, atol=1e-6)


@given(SEEDS)
def test_turning_keeps_heights_and_distances(seed):
    shape = augmented(seed, rotate=True)
    assert sorted(shape["order"]) == list(range(40)) != shape["order"].tolist()
    np.testing.assert_allclose(shape["xyz"][:, 2], XYZ[shape["order"], 2], atol=1e-6)
    np.testing.assert_allclose(pdist(shape["xyz"]), pdist(XYZ[shape["order"]]), atol=1e-5)
    assert not np.allclose(shape["xyz"], XYZ[shape["order"]])


@given(SEEDS)
def test_normals_stay_normal_to_a_stretched_plane(seed):
    normal = np.float32([1, 2, 2]) / 3
    plane = {"xyz": XYZ - np.outer(XYZ @ normal, normal), "normal": np.tile(normal, (40, 1))}
    shape = augmented(seed, plane, rotate=True, tilt=0.3, scale=[0.5, 2], stretch=True, shift=1)
    np.testing.assert_allclose((shape["xyz"] - shape["xyz"][0]) @ shape["normal"][0], 0, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(shape["normal"], axis=1), 1, atol=1e-6)


@given(SEEDS)
def test_jitter_is_clipped_and_points_are_a_subset(seed):
    shape = augmented(seed, jitter=0.01, points=30)
    assert len(set(shape["order"])) == 30
    assert 0.01 < np.abs(shape["xyz"] - XYZ[shape["order"]]).max() <= 0.05 + 1e-6


def test_dropped_points_become_the_first():
    orders = [augmented(seed, drop=0.8)["order"] for seed in range(300)]
    assert np.mean([(order[1:] == order[0]).mean() for order in orders]) == pytest.approx(
        0.4, abs=0.04
    )


def test_votes_turn_only_a_model_that_was_trained_on_turns():
    shape = {"xyz": np.float32([[1, 0, 2]])}
    turned = [
        vote(shape, number, 4, ShapeAugmentation(rotate=True))["xyz"][0] for number in range(4)
    ]
    np.testing.assert_allclose(turned, [[1, 0, 2], [0, 1, 2], [-1, 0, 2], [0, -1, 2]], atol=1e-6)
    assert vote(shape, 1, 4, ShapeAugmentation(scale=[3, 3]))["xyz"].tolist() == [[3, 0, 6]]
