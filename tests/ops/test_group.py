import pytest
import torch
from torch.testing import assert_close

from pointflow.ops import group

pytestmark = pytest.mark.usefixtures("backend")

DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.float16]


def case(rows, channels, queries, k, dtype=torch.float32):
    """Values, indices with padding, and a gradient for the output."""
    generator = torch.Generator().manual_seed(0)
    values = torch.randn(rows, channels, generator=generator).to(dtype).requires_grad_()
    indices = torch.randint(-1, rows, (queries, k), generator=generator)
    return values, indices, torch.randn(queries, k, channels, generator=generator).to(dtype)


def test_rows_are_gathered_and_padding_is_zero():
    values = torch.tensor([[1.0, 2], [3, 4], [torch.nan, torch.inf]], requires_grad=True)
    grouped = group(values, torch.tensor([[1, 0], [1, -1]]))
    assert grouped.tolist() == [[[3, 4], [1, 2]], [[3, 4], [0, 0]]]
    grouped.sum().backward()
    assert values.grad.tolist() == [[1, 1], [2, 2], [0, 0]]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "shape", [(7, 1, 5, 3), (50, 3, 40, 16), (9, 130, 4, 3), (3000, 35, 2000, 9)]
)
def test_values_and_gradients_equal_plain_indexing(backend, deterministic, shape, dtype):
    rows, channels, queries, k = shape
    rows, queries = backend.size((rows, queries), (min(rows, 50), min(queries, 12)))
    values, indices, gradient = case(rows, channels, queries, k, dtype)
    exact = values.detach().double().requires_grad_()
    expected = exact[indices] * (indices >= 0)[..., None]
    found = group(values, indices)
    assert_close(found, expected.to(dtype), rtol=0, atol=0)
    found.backward(gradient)
    expected.backward(gradient.double())
    assert_close(values.grad, exact.grad.to(dtype))


def test_first_and_second_derivatives_pass_gradcheck():
    values, indices, _ = case(6, 2, 5, 3, torch.float64)
    assert torch.autograd.gradcheck(group, (values, indices), nondet_tol=1e-12)
    assert torch.autograd.gradgradcheck(group, (values, indices), nondet_tol=1e-12)


@pytest.mark.parametrize("backend", ["cpu", "reference"], indirect=True)
@pytest.mark.parametrize("dtype", DTYPES)
def test_gradients_have_the_same_bits_on_any_number_of_threads(backend, dtype, set_threads):
    values, indices, gradient = case(300, 32, 4000, 16, dtype)
    results = []
    for threads in (1, 2, 2, 3):
        set_threads(threads)
        results += torch.autograd.grad(group(values, indices), values, gradient)
    assert all(torch.equal(result, results[0]) for result in results)


def test_bfloat16_gradients_are_summed_in_float32():
    values = torch.ones(1, 1, dtype=torch.bfloat16, requires_grad=True)
    group(values, torch.zeros(64, 16, dtype=torch.int64)).sum().backward()
    assert values.grad.item() == 1024


def test_strided_arguments_and_integer_values_work():
    values, indices = torch.arange(12).reshape(3, 4).T, torch.tensor([[3, -1], [0, 1]]).T
    assert group(values, indices).tolist() == [[[3, 7, 11], [0, 4, 8]], [[0, 0, 0], [1, 5, 9]]]


def test_the_result_can_be_changed_in_place():
    values = torch.tensor([[1.0], [-1.0]], requires_grad=True)
    group(values, torch.tensor([[0, 1, 0]])).relu_().sum().backward()
    assert values.grad.tolist() == [[2], [0]]


@pytest.mark.parametrize("shape", [(0, 2, 3, 4), (5, 0, 3, 4), (5, 2, 0, 4), (5, 2, 3, 0)])
def test_any_dimension_can_be_empty(shape):
    values, indices, gradient = case(*shape)
    grouped = group(values, indices)
    grouped.backward(gradient)
    assert grouped.shape == gradient.shape
    assert not grouped.any()
    assert not values.grad.any()
