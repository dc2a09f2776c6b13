import pytest
import torch

from pointflow.tasks.zero_shot.skewness import cosines, histogram, skewness

FORMS = ["soft", "straight_through", "gumbel"]


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([8, 0, 0, 0], 1.1547),
        ([5, 2, 1, 0], 0.6872),
        ([4, 4, 0, 0], 0),
        ([0, 3, 3, 3], -1.1547),
        ([64] + [0] * 29, 5.1995),
        ([7] * 30, 0),
    ],
)
def test_skewness_has_its_known_values_and_a_finite_gradient(counts, expected):
    counts = torch.tensor(counts, dtype=torch.float32, requires_grad=True)
    (value := skewness(counts)).backward()
    assert value.item() == pytest.approx(expected, abs=5e-5)
    assert counts.grad.isfinite().all()


def test_straight_through_counts_are_the_hard_ones_with_the_soft_gradient():
    logits = torch.tensor([[2.0, 0, 1], [3, 1, 0], [0, 0, 1]], requires_grad=True)
    hard, soft = histogram(logits, "straight_through"), histogram(logits, "soft")
    assert hard.tolist() == [2, 0, 1]
    torch.testing.assert_close(*(torch.autograd.grad(each[0], logits) for each in (hard, soft)))


def test_gumbel_counts_follow_sharp_logits():
    torch.manual_seed(0)
    counts = histogram(torch.tensor([0.75, 0.25]).log().expand(4000, 2), "gumbel")
    assert counts.tolist() == pytest.approx([3000, 1000], abs=100)


@pytest.mark.parametrize("form", FORMS)
def test_descending_on_each_form_dissolves_a_hub(form):
    torch.manual_seed(0)
    features, prototypes = torch.randn(256, 16) + 0.5, torch.randn(10, 16)
    prototypes[0] = 1
    optimiser = torch.optim.Adam([prototypes.requires_grad_()], lr=0.05)

    def hard():
        return skewness(cosines(features, prototypes).argmax(dim=1).bincount(minlength=10).float())

    assert hard() > 2.5
    for _ in range(150):
        optimiser.zero_grad()
        skewness(histogram(cosines(features, prototypes) / 0.1, form)).backward()
        optimiser.step()
    assert hard() < 1
