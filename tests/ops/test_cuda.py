"""What only the Triton kernels have: unchecked input, atomics, and an index that could be idle."""

from math import inf, nan

import pytest
import torch
from torch.testing import assert_close

pytest.importorskip("triton")

from pointflow import ops
from pointflow.ops.ball_query.cuda import ball_query
from pointflow.ops.cuda import shortlist
from pointflow.ops.cuda.curve import Curve
from pointflow.ops.fps import cuda as fps
from pointflow.ops.group.cuda import gather, scatter
from pointflow.ops.interpolate.cuda import weighted_gather, weighted_scatter
from pointflow.ops.knn.cuda import knn
from tests.ops.backends import TRITON
from tests.ops.cases import cloud


def on(*names):
    return pytest.mark.parametrize("backend", names, indirect=True)


@on(*TRITON)
def test_an_index_out_of_range_counts_as_padding(device, deterministic):
    values = torch.tensor([[1.0], [10.0]], device=device)
    indices = torch.tensor([[2, 1, -2], [2**32, -(2**40), 0]], device=device)
    weights = torch.full((2, 3), 2.0, device=device)
    assert gather(values, indices).flatten().tolist() == [0, 10, 0, 0, 0, 1]
    assert scatter(weights[..., None], indices, 2).tolist() == [[2], [2]]
    assert weighted_gather(values, indices, weights).tolist() == [[20], [2]]
    assert weighted_scatter(values, indices, weights, 2).tolist() == [[20], [2]]


@on(*TRITON, "interpreter-tree", "gpu-tree")
@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize("bad", [nan, inf, -3e38])
def test_bad_coordinates_give_indices_within_their_cloud(device, bad):
    points, offsets = cloud("uniform", 40).to(device), [0, 10, 40]
    points[::3, 1] = bad
    neighbours, _ = knn(points, points, offsets, offsets, 3, inf)
    for found in (neighbours, ball_query(points, points, offsets, offsets, 3, inf)):
        assert set(found[:10].flatten().tolist()) <= {-1, *range(10)}
        assert set(found[10:].flatten().tolist()) <= {-1, *range(10, 40)}
    samples = fps.farthest_point_sample(points, offsets, [0, 30])
    assert sorted(samples.tolist()) == list(range(10, 40))


@on(*TRITON)
@pytest.mark.parametrize("deterministic", [True], indirect=True)
def test_deterministic_sums_add_in_the_order_of_the_indices(backend, device, deterministic):
    terms = torch.randn(backend.size(5000, 100), 1, 3, generator=torch.Generator().manual_seed(0))
    indices = torch.arange(len(terms), device=device)[:, None] % 2
    expected = torch.stack([sum(terms[0::2, 0]), sum(terms[1::2, 0])])
    assert_close(scatter(terms.to(device), indices, 2).cpu(), expected, rtol=0, atol=0)


@on("gpu")
def test_a_result_can_have_more_than_two_billion_values(device):
    if torch.cuda.mem_get_info()[0] < 6 * 2**30:
        pytest.skip("needs 6 GiB of GPU memory")
    values = torch.ones(2, 256, dtype=torch.bfloat16, device=device)
    indices = torch.full((2**23 + 1, 1), -1, device=device)
    indices[-1] = 1
    grouped = gather(values, indices)
    assert grouped[-2:, 0].sum(dim=1).tolist() == [0, 256]
    assert scatter(grouped, indices, 2).sum(dim=1).tolist() == [0, 256]


@on(*TRITON)
def test_the_curve_steps_from_each_cell_to_a_neighbour(device):
    """Searches would stay exact with a bad ordering, but turn quadratic."""
    lattice = torch.cartesian_prod(*[torch.arange(8.0, device=device)] * 3)
    points = torch.cat([lattice, lattice])
    _, order = Curve(points).sort(points, torch.tensor([0, 512, 1024], device=device))
    assert order[:512].max() == 511
    assert points[order].view(2, 512, 3).diff(dim=1).abs().sum(dim=2).unique().tolist() == [1]


@on("interpreter-tree")
@pytest.mark.parametrize("kind", ["uniform", "identical", "planar"])
def test_most_tiles_are_never_read(backend, monkeypatch, kind):
    def tiles_read(module, step, search):
        calls, function = [], getattr(module, step)
        monkeypatch.setattr(module, step, lambda *values: calls.append(1) or function(*values))
        search()
        return len(calls)

    points, few = cloud(kind, 2048), cloud(kind, 128)  # 256 tiles, and 8
    queries = points[:2]
    assert 0 < tiles_read(shortlist, "merge", lambda: ops.knn(points, 4, queries)) < 64
    assert 0 < tiles_read(shortlist, "merge", lambda: ops.ball_query(points, queries, 0.1, 4)) < 64
    assert 0 < tiles_read(fps, "_narrow", lambda: ops.farthest_point_sample(few, 30)) < 30 * 5
