from math import inf

import pytest
import torch
from torch.testing import assert_close

from pointflow.ops import interpolate, knn
from tests.ops.cases import cloud, on_a_line

pytestmark = pytest.mark.usefixtures("backend")


@pytest.mark.parametrize(("power", "expected"), [(1, 25.0), (2, 10.0)])
def test_weights_fall_with_a_power_of_the_distance(power, expected):
    # At distances 1 and 3 the weights are 3:1, or 9:1. The third neighbour is padding.
    neighbours = knn(on_a_line(0, 4), 3, on_a_line(1))
    found = interpolate(torch.tensor([[0.0], [100.0]]), *neighbours, power)
    assert_close(found, torch.tensor([[expected]]))


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_a_query_on_a_point_gets_its_features(dtype, power):
    features = torch.tensor([[1, 2], [3, 4], [5, 6]], dtype=dtype)
    assert_close(interpolate(features, *knn(on_a_line(0, 1, 2), 3), power), features)


def test_a_row_of_padding_gives_zeros_and_finite_gradients():
    features = torch.ones(2, 1, requires_grad=True)
    distances = torch.tensor([[inf, inf], [2, inf]], requires_grad=True)
    found = interpolate(features, torch.tensor([[-1, -1], [1, -1]]), distances, power=2)
    found.sum().backward()
    assert found.tolist() == [[0], [1]]
    assert features.grad.tolist() == [[0], [1]]
    assert_close(distances.grad, torch.zeros(2, 2))


@pytest.mark.parametrize("power", [1, 2])
def test_gradients_pass_gradcheck(power):
    indices, distances = knn(cloud("uniform", 8), 3, cloud("uniform", 6, seed=1), radius=0.5)
    features = cloud("uniform", 8, seed=2).double().requires_grad_()
    arguments = (features, indices, distances.double().requires_grad_(), power)
    checking = {"fast_mode": True, "nondet_tol": 1e-12}  # a GPU adds in any order
    assert torch.autograd.gradcheck(interpolate, arguments, **checking)
    assert torch.autograd.gradgradcheck(interpolate, arguments, **checking)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("shape", [(7, 1, 5, 1), (9, 130, 11, 4), (3000, 35, 9000, 3)])
def test_values_and_gradients_equal_plain_indexing(backend, deterministic, shape, dtype):
    rows, channels, queries, k = shape
    rows, queries = backend.size((rows, queries), (min(rows, 20), min(queries, 40)))
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(channels, rows, generator=generator).to(dtype).T.requires_grad_()
    distances = (torch.rand(queries, k, generator=generator) + 0.5).requires_grad_()
    gradient = torch.randn(queries, channels, generator=generator).to(dtype)
    indices = torch.randint(-1, rows, (queries, k), generator=generator)
    indices[:, 0].clamp_(min=0)

    weights = (indices >= 0) / (distances.double() + 1e-8)
    shares = weights / weights.sum(dim=1, keepdim=True)
    expected = torch.einsum("mk,mkc->mc", shares, features.double()[indices]).to(dtype)
    found = interpolate(features, indices, distances)
    assert_close(found, expected)
    inputs = (features, distances)
    assert_close(*(torch.autograd.grad(out, inputs, gradient) for out in (found, expected)))


@pytest.mark.parametrize("shape", [(0, 2, 3, 4), (5, 0, 3, 4), (5, 2, 0, 4), (5, 2, 3, 0)])
def test_any_dimension_can_be_empty(shape):
    rows, channels, queries, k = shape
    features = torch.ones(rows, channels, requires_grad=True)
    found = interpolate(features, torch.full((queries, k), -1), torch.ones(queries, k))
    found.sum().backward()
    assert torch.equal(found, torch.zeros(queries, channels))
    assert torch.equal(features.grad, torch.zeros(rows, channels))
