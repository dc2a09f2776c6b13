import numpy as np
import pytest
import torch
from hypothesis import strategies as st

from pointflow.ops import farthest_point_sample
from tests.ops.backends import WITH_TREES
from tests.ops.cases import KINDS, batches, brute_fps, cloud, on_a_line, pack

pytestmark = [
    pytest.mark.usefixtures("backend"),
    pytest.mark.parametrize("backend", WITH_TREES, indirect=True),
]


def test_each_sample_is_the_farthest_from_those_before():
    assert farthest_point_sample(on_a_line(3, 0, 10, 7, 4), 5).tolist() == [0, 2, 1, 3, 4]


def test_duplicates_come_last_and_no_index_repeats():
    assert farthest_point_sample(on_a_line(0, 0, 1, 1, 0), 5).tolist() == [0, 2, 1, 3, 4]


def test_small_and_empty_clouds_are_padded():
    found = farthest_point_sample(on_a_line(0, 1, 2, 3, 9), 2, torch.tensor([0, 1, 1, 5]))
    assert found.tolist() == [0, -1, -1, -1, 1, 4]


@pytest.mark.parametrize("kind", [list, tuple, np.array, torch.tensor])
def test_each_cloud_can_have_its_own_count(kind):
    points, offsets = on_a_line(0, 1, 2, 3, 9), torch.tensor([0, 1, 2, 5])
    assert farthest_point_sample(points, kind([1, 0, 2]), offsets).tolist() == [0, 2, 4]


def test_no_points_and_no_clouds_are_allowed():
    assert farthest_point_sample(on_a_line(), 2).tolist() == [-1, -1]
    assert farthest_point_sample(on_a_line(), 2, torch.tensor([0])).tolist() == []


def test_samples_of_samples_are_their_prefix(backend):
    size, first, second = backend.size((500, 100, 80), (60, 20, 15))
    points = cloud("lattice", size)
    coarse = points[farthest_point_sample(points, first)]
    assert farthest_point_sample(coarse, second).tolist() == list(range(second))


def test_samples_equal_brute_force(backend):
    count = st.sampled_from(backend.size([0, 1, 4, 20, 130, 300], [20, 0, 1, 4]))

    @backend.for_all(batches(backend), st.lists(count, min_size=4, max_size=4))
    def _(batch, counts):
        points, offsets = batch
        counts = counts[: len(offsets) - 1]
        found = farthest_point_sample(points, counts, offsets)
        assert torch.equal(found, brute_fps(points, offsets, counts))


@pytest.mark.parametrize("kind", KINDS)
def test_deep_trees_equal_brute_force(backend, kind):
    sizes, counts = backend.size(([70_001, 4_097], [70, 500]), ([150, 37], [12, 8]))
    points, offsets = pack([cloud(kind, size) for size in sizes])
    found = farthest_point_sample(points, counts, offsets)
    assert torch.equal(found, brute_fps(points, offsets, counts))


@pytest.mark.parametrize("size", [1024, 1025, 4097, 8192, 8193, 300_000])
def test_the_last_point_of_a_cloud_of_any_size_can_be_picked(backend, size):
    if backend.name == "interpreter-tree" or size > 10_000:
        backend.skip_if_interpreted()
    points, offsets = pack([cloud("uniform", size)])
    points[-1] = 2
    assert torch.equal(farthest_point_sample(points, 4), brute_fps(points, offsets, [4]))


def test_samples_of_real_shapes_equal_brute_force(backend, real_data):
    backend.skip_if_interpreted()
    paths = sorted(real_data.glob("modelnet40/chair/test/*.npy"))[:4]
    points, offsets = pack([torch.tensor(np.load(path), dtype=torch.float32) for path in paths])
    found = farthest_point_sample(points, 512, offsets)
    assert torch.equal(found, brute_fps(points, offsets, [512] * 4))
