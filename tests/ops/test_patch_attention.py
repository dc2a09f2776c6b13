import pytest
import torch
from torch.testing import assert_close

from pointflow import ops


def case(count, size, spread=1):
    random = torch.Generator().manual_seed(0)
    return (spread * torch.randn(3, count, 3, 2, size, generator=random)).requires_grad_()


def with_gradient(attend, qkv):
    attended = attend(qkv)
    pull = torch.arange(attended.numel()).view(attended.shape).to(attended).sin()
    return attended, *torch.autograd.grad(attended, qkv, pull)


def by_formula(qkv):
    q, k, v = qkv.double().unbind(2)
    weights = (torch.einsum("pihd,pjhd->phij", q, k) / q.shape[3] ** 0.5).softmax(dim=3)
    return torch.einsum("phij,pjhd->pihd", weights, v).float()


@pytest.mark.parametrize("choice", ["auto", "reference"])
@pytest.mark.parametrize(
    ("count", "size", "spread"), [(1, 1, 1), (5, 3, 1), (64, 16, 1), (131, 37, 1), (70, 16, 8)]
)
def test_results_and_gradients_follow_the_formula(choice, count, size, spread, monkeypatch):
    """With a spread of 8, the exponential of a logit would overflow."""
    monkeypatch.setenv("POINTFLOW_OPS", choice)
    qkv, tolerance = case(count, size, spread), 1e-5 * spread**3
    found, expected = (with_gradient(each, qkv) for each in (ops.patch_attention, by_formula))
    assert_close(found, expected, atol=tolerance, rtol=1e-4)


def test_a_patch_that_is_not_finite_spoils_no_other():
    qkv = case(70, 5)
    spoilt = qkv.index_fill(0, torch.tensor(0), torch.nan)
    found, expected = (with_gradient(ops.patch_attention, each) for each in (spoilt, qkv))
    assert_close([each[1:] for each in found], [each[1:] for each in expected], rtol=0, atol=0)


def test_any_number_of_threads_gives_the_same_bits(set_threads):
    results = []
    for threads in (1, 3):
        set_threads(threads)
        results.append(with_gradient(ops.patch_attention, case(200, 16)))
    assert_close(*results, rtol=0, atol=0)


def test_the_registration_passes_opcheck():
    torch.library.opcheck(torch.ops.pointflow.patch_attention.default, (case(9, 4),))


def test_another_layout_is_refused():
    with pytest.raises(ValueError, match=r"not torch.float32 of \(3, 9, 2, 3, 4\)"):
        ops.patch_attention(case(9, 4).transpose(2, 3))
