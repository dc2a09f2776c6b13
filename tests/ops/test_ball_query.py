import numpy as np
import pytest
import torch
from hypothesis import strategies as st

from pointflow.ops import ball_query
from tests.ops.backends import WITH_TREES
from tests.ops.cases import KINDS, brute_ball_query, cloud, on_a_line, pack, searches

pytestmark = [
    pytest.mark.usefixtures("backend"),
    pytest.mark.parametrize("backend", WITH_TREES, indirect=True),
]


def test_a_ball_keeps_its_first_points_not_its_nearest():
    assert ball_query(on_a_line(9, 0.9, -0.8, 0.1, 0), on_a_line(0), 1, 2).tolist() == [[1, 2]]


def test_a_point_on_the_surface_is_outside():
    points = torch.tensor([[0.0, 3, 4], [0, 3, 3.9]])
    assert ball_query(points, torch.zeros(1, 3), 5, 2).tolist() == [[1, -1]]


def test_a_tiny_ball_holds_its_centre_and_a_zero_ball_does_not():
    assert ball_query(on_a_line(1), on_a_line(1), 1e-30, 1).tolist() == [[0]]
    assert ball_query(on_a_line(1), on_a_line(1), 0, 1).tolist() == [[-1]]


def test_balls_never_cross_clouds_and_short_rows_are_padded():
    offsets, query_offsets = torch.tensor([0, 1, 1, 3]), torch.tensor([0, 1, 2, 4])
    found = ball_query(on_a_line(0, 0, 0), on_a_line(0, 0, 0, 5), 1, 3, offsets, query_offsets)
    assert found.tolist() == [[0, -1, -1], [-1, -1, -1], [1, 2, -1], [-1, -1, -1]]


def test_no_points_no_queries_and_no_clouds_are_allowed():
    nothing, no_clouds = on_a_line(), torch.tensor([0])
    assert ball_query(nothing, on_a_line(0), 1, 2).tolist() == [[-1, -1]]
    assert ball_query(on_a_line(0), nothing, 1, 2).shape == (0, 2)
    assert ball_query(nothing, nothing, 1, 2, no_clouds, no_clouds).shape == (0, 2)


def test_balls_equal_brute_force(backend):
    ks, radii = st.sampled_from([5, 1, 16, 17, 64]), st.sampled_from([0.5, 0.1, 0.25, np.inf])

    @backend.for_all(searches(backend), ks, radii)
    def _(search, k, radius):
        found = ball_query(*search[:2], radius, k, *search[2:])
        assert torch.equal(found, brute_ball_query(*search, k, radius))


@pytest.mark.parametrize("radius", [0.03, 0.25, np.inf])
@pytest.mark.parametrize("kind", KINDS)
def test_balls_in_large_clouds_equal_brute_force(backend, kind, radius):
    size, centres, k = backend.size((20_001, 100, 40), (150, 6, 5))
    points, offsets = pack([cloud(kind, size), cloud(kind, 0), cloud(kind, 7)])
    queries, query_offsets = pack([cloud(kind, centres, seed=1)] * 3)
    found = ball_query(points, queries, radius, k, offsets, query_offsets)
    assert torch.equal(found, brute_ball_query(points, queries, offsets, query_offsets, k, radius))


def test_a_ball_reaches_the_whole_cloud_from_every_corner(backend):
    points = cloud("uniform", backend.size(40_000, 150))
    for corner in torch.cartesian_prod(*[torch.tensor([0.0, 1.0])] * 3):
        assert ball_query(points, corner[None], 2, 16).tolist() == [list(range(16))]


def test_balls_in_a_real_room_equal_scipys(backend, real_data):
    backend.skip_if_interpreted()
    spatial = pytest.importorskip("scipy.spatial")
    with np.load(real_data / "sunrgbd/votenet_prepared/000002_pc.npz") as frame:
        points = torch.tensor(frame["pc"][:, :3], dtype=torch.float32)
    balls = spatial.cKDTree(points).query_ball_point(points[::100], 0.2, return_sorted=True)
    expected = [(ball + [-1] * 64)[:64] for ball in balls]
    assert ball_query(points, points[::100], 0.2, 64).tolist() == expected
