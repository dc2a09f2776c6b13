import pytest
import torch
from torch.testing import assert_close

from pointflow.tasks.lovasz import lovasz_softmax


def loss(logits, labels):
    return lovasz_softmax(logits, torch.as_tensor(labels), torch.tensor([0, len(labels)]))


def by_definition(logits, labels):
    """Each error times the rise in 1 - IoU when its point joins the wrong ones, in float64."""
    probabilities, labels = logits[labels >= 0].double().softmax(dim=1), labels[labels >= 0]
    losses = []
    for each in labels.unique():
        errors, order = ((labels == each).double() - probabilities[:, each]).abs().sort(0, True)
        own = (labels[order] == each).double()
        jaccard = 1 - (own.sum() - own.cumsum(0)) / (own.sum() + (1 - own).cumsum(0))
        losses.append(errors @ jaccard.diff(prepend=jaccard.new_zeros(1)))
    return torch.stack(losses).mean()


def test_hard_predictions_give_one_less_the_miou_of_the_classes_present():
    labels, predicted = [0, 0, 0, 1, 1, 2, -1], [0, 0, 1, 1, 3, 2, 2]
    found = loss(100 * torch.eye(4)[predicted], labels)
    assert found.item() == pytest.approx(1 - (2 / 3 + 1 / 3 + 1) / 3)


def test_soft_predictions_by_hand():
    # Both classes' errors are 0.6, 0.3 and 0.2. As those points go wrong in turn,
    # 1 - IoU is 1/2, 2/3 and 1 for class 0, and 1/2, 1 and 1 for class 1.
    logits = torch.tensor([[0.8, 0.2], [0.4, 0.6], [0.3, 0.7]]).log()
    expected = (0.6 / 2 + 0.3 / 6 + 0.2 / 3 + 0.6 / 2 + 0.3 / 2) / 2
    assert loss(logits, [0, 0, 1]).item() == pytest.approx(expected)


def test_a_batch_is_the_sum_of_its_clouds_by_the_definition():
    torch.manual_seed(0)
    logits, labels = torch.randn(541, 6, requires_grad=True), torch.randint(-1, 5, (541,))
    labels[500] = 2
    found = lovasz_softmax(logits, labels.short(), torch.tensor([0, 500, 501, 541]))
    expected = sum(map(by_definition, logits.split([500, 1, 40]), labels.split([500, 1, 40])))
    assert_close(found, expected.float())
    gradients = [torch.autograd.grad(each, logits)[0] for each in (found, expected)]
    assert_close(*gradients, atol=1e-8, rtol=1e-4)


def test_a_cloud_with_no_label_adds_zero_and_keeps_the_graph():
    logits = torch.arange(6.0).view(3, 2).requires_grad_()
    found = lovasz_softmax(logits, torch.full((3,), -1), torch.tensor([0, 0, 3]))
    found.backward()
    assert found == 0
    assert torch.equal(logits.grad, torch.zeros(3, 2))


def test_autocast_changes_no_digit():
    torch.manual_seed(0)
    logits, labels = torch.randn(900, 3).bfloat16(), torch.randint(3, (900,))
    with torch.autocast("cpu"):
        found = loss(logits, labels)
    assert_close(found, by_definition(logits, labels).float())


def test_no_value_is_read_back_from_the_device():
    logits = torch.empty(9, 3, device="meta", requires_grad=True)
    labels = torch.empty(9, dtype=torch.int64, device="meta")
    lovasz_softmax(logits, labels, torch.tensor([0, 4, 9])).backward()
    assert logits.grad.shape == (9, 3)
