import pytest
import torch
from torch.testing import assert_close

from pointflow import ops


def case(count=40, channels=5, kernel_points=15):
    random = torch.Generator().manual_seed(0)
    return (
        torch.randn(count, channels, generator=random).requires_grad_(),
        torch.rand(count, 3, generator=random),
        torch.randint(-8, count, (count, 7), generator=random).clamp(min=-1),
        torch.rand(kernel_points, 3, generator=random) - 0.5,
    )


def test_a_case_by_hand(backend):
    points = torch.tensor([[0.0, 0, 0], [0.75, 0, 0]])
    kernel = torch.tensor([[0.0, 0, 0], [1, 0, 0]])
    indices, features = torch.tensor([[0, 1], [1, -1]]), torch.tensor([[4.0], [8]])
    expected = torch.tensor([[[4 + 8 * 0.25, 8 * 0.75]], [[8, 0]]])
    assert_close(ops.kernel_point_sums(features, points, indices, kernel), expected)


@pytest.mark.parametrize("kernel_points", [1, 15, 19])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_sums_and_gradients_follow_the_formula(backend, kernel_points, dtype):
    features, points, indices, kernel = case(kernel_points=kernel_points)
    found = ops.kernel_point_sums(features.to(dtype), points, indices, kernel)
    distances = (points[indices, None] - points[:, None, None] - kernel).norm(dim=3)
    weights = (1 - distances).clamp(min=0) * (indices >= 0)[..., None]
    expected = torch.einsum("njm,njc->ncm", weights, features[indices])
    tolerance = 0.05 if dtype == torch.bfloat16 else 1e-5
    assert_close(found, expected.to(dtype), rtol=tolerance, atol=tolerance)
    pull = expected.detach().sin()
    gradients = (torch.autograd.grad(each, features, pull.to(each)) for each in (found, expected))
    assert_close(*gradients, rtol=tolerance, atol=tolerance)


def test_any_number_of_threads_gives_the_same_bits(set_threads):
    inputs, results = case(count=6000, channels=12), []
    for threads in (1, 3):
        set_threads(threads)
        sums = ops.kernel_point_sums(*inputs)
        results.append([sums, *torch.autograd.grad(sums, inputs[0], sums)])
    assert_close(*results, rtol=0, atol=0)


def test_registrations_pass_opcheck():
    features, *rest = case()
    torch.library.opcheck(torch.ops.pointflow.kernel_point_gather.default, (features, *rest))
    sums = torch.ones(40, 5, 15, requires_grad=True)
    torch.library.opcheck(torch.ops.pointflow.kernel_point_scatter.default, (sums, *rest))


def test_bad_arguments_are_refused():
    features, points, indices, kernel = case()
    with pytest.raises(ValueError, match="indices must be from -1 to 39"):
        ops.kernel_point_sums(features, points, indices + 9, kernel)
    with pytest.raises(ValueError, match="as many rows, not 39, 40 and 40"):
        ops.kernel_point_sums(features[1:], points, indices, kernel)
    with pytest.raises(ValueError, match=r"kernel must have shape \(N, 3\)"):
        ops.kernel_point_sums(features, points, indices, kernel[:, :2])
