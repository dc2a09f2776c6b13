from math import inf

import numpy as np
import pytest
import torch
from hypothesis import strategies as st
from torch.testing import assert_close

from pointflow.ops import knn
from tests.ops.backends import WITH_TREES
from tests.ops.cases import KINDS, batches, brute_knn, cloud, on_a_line, pack, searches

pytestmark = [
    pytest.mark.usefixtures("backend"),
    # On a CPU, kNN always uses its tree.
    pytest.mark.parametrize("backend", [n for n in WITH_TREES if n != "cpu-tree"], indirect=True),
]

KS = st.sampled_from([3, 1, 15, 16, 17, 32, 70])


def assert_same(found, expected):
    assert_close(found, expected, rtol=2e-7, atol=0)  # exact for the indices, at these sizes
    assert torch.equal(found[0], expected[0])


def test_neighbours_come_nearest_first_with_euclidean_distances():
    points = torch.tensor([[2.0, 3, 6], [0, 3, 4], [1, 2, 2], [9, 9, 9]])
    indices, distances = knn(points, 3, torch.zeros(1, 3))
    assert indices.tolist() == [[2, 1, 0]]
    assert distances.tolist() == [[3, 5, 7]]


def test_ties_go_to_the_lower_index():
    assert knn(on_a_line(1, -1, 1, 0, -1), 4, on_a_line(0))[0].tolist() == [[3, 0, 1, 2]]


def test_neighbours_never_cross_clouds_and_short_rows_are_padded():
    indices, distances = knn(on_a_line(0, 4, 1), 2, offsets=torch.tensor([0, 2, 2, 3]))
    assert indices.tolist() == [[0, 1], [1, 0], [2, -1]]
    assert distances.tolist() == [[0, 4], [0, 4], [0, inf]]


def test_a_point_at_exactly_the_radius_is_left_out():
    indices, distances = knn(on_a_line(2, 1, 3), 3, on_a_line(0), radius=2)
    assert indices.tolist() == [[1, -1, -1]]
    assert distances.tolist() == [[1, inf, inf]]


def test_the_radius_is_exact_to_the_last_bit(backend):
    size = backend.size(60, 8)
    points, query = cloud("uniform", size), torch.zeros(1, 3)
    distances = brute_knn(points, query, torch.tensor([0, size]), torch.tensor([0, 1]), size)[1]
    for nearer, distance in enumerate(distances[0].numpy()):
        assert (knn(points, size, query, radius=distance)[0] >= 0).sum() == nearer
        just_beyond = np.nextafter(distance, np.float32(inf))
        assert (knn(points, size, query, radius=just_beyond)[0] >= 0).sum() == nearer + 1


def test_no_points_no_queries_and_no_clouds_are_allowed():
    nothing = on_a_line()
    assert knn(nothing, 2, on_a_line(0))[0].tolist() == [[-1, -1]]
    assert knn(on_a_line(0), 2, nothing)[0].shape == (0, 2)
    assert knn(nothing, 2, offsets=torch.tensor([0]))[0].shape == (0, 2)


def test_the_same_tensor_can_be_split_differently_as_queries():
    points = on_a_line(0, 1, 2)
    indices, _ = knn(points, 1, points, torch.tensor([0, 1, 3]), torch.tensor([0, 2, 3]))
    assert indices.tolist() == [[0], [0], [2]]


def test_neighbours_of_the_points_equal_brute_force(backend):
    @backend.for_all(batches(backend), KS)
    def _(batch, k):
        points, offsets = batch
        assert_same(knn(points, k, offsets=offsets), brute_knn(points, points, offsets, offsets, k))


def test_neighbours_of_queries_equal_brute_force(backend):
    @backend.for_all(searches(backend), KS, st.sampled_from([inf, inf, 0, 0.1, 0.25, 0.5]))
    def _(search, k, radius):
        assert_same(knn(search[0], k, *search[1:], radius), brute_knn(*search, k, radius))


@pytest.mark.parametrize("kind", KINDS)
def test_deep_trees_equal_brute_force(backend, kind):
    sizes = backend.size([70_001, 0, 4_097], [150, 0, 37])
    points, offsets = pack([cloud(kind, size) for size in sizes])
    queries, query_offsets = pack([cloud(kind, 12, seed=1)] * 3)
    search = (points, queries, offsets, query_offsets)
    k = backend.size(20, 5)
    assert_same(knn(points, k, *search[1:]), brute_knn(*search, k))


@pytest.mark.parametrize("k", [300, 1500])
def test_k_can_be_large(backend, k):
    points, offsets = pack([cloud("lattice", backend.size(5_000, 40))])
    search = (points, cloud("uniform", 2), offsets, torch.tensor([0, 2]))
    assert_same(knn(points, k, *search[1:]), brute_knn(*search, k))


def test_distances_in_a_real_room_equal_scipys(backend, real_data):
    backend.skip_if_interpreted()
    spatial = pytest.importorskip("scipy.spatial")
    with np.load(real_data / "sunrgbd/votenet_prepared/000002_pc.npz") as frame:
        points = torch.tensor(frame["pc"][:, :3], dtype=torch.float32)
    expected, _ = spatial.cKDTree(points).query(points[::100], 16)
    assert_close(knn(points, 16, points[::100])[1], torch.tensor(expected).float())
