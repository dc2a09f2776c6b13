from itertools import permutations
from types import SimpleNamespace

import pytest
import torch
from torch.nn.functional import one_hot
from torch.testing import assert_close
from torchvision.ops import box_convert, generalized_box_iou, sigmoid_focal_loss

from pointflow.config.detection2d import SetLoss
from pointflow.tasks.detection2d.batches import Targets, model_inputs
from pointflow.tasks.detection2d.losses import set_losses

CLASSES = 3


def case(counts, queries=5):
    torch.manual_seed(0)

    def boxes(*shape):
        return 0.1 + 0.6 * torch.rand(*shape, 4)

    images, most = len(counts), max(counts)
    predictions = SimpleNamespace(
        logits=(2 * torch.randn(3, images, queries, CLASSES)).requires_grad_(),
        boxes=boxes(3, images, queries).requires_grad_(),
        proposal_logits=torch.randn(images, 7, CLASSES).requires_grad_(),
        proposal_boxes=boxes(images, 7).requires_grad_(),
    )
    real = torch.arange(most) < torch.tensor(counts)[:, None]
    labels = torch.randint(CLASSES, (images, most))
    return predictions, Targets(boxes(images, most) * real[..., None], labels * real, counts)


def by_brute_force(logits, boxes, targets):
    """One layer's weighted focal, L1 and GIoU sums, from torchvision and every assignment."""
    totals = 0
    for image, count in enumerate(targets.counts):
        wanted, labels = targets.boxes[image, :count], targets.labels[image, :count]
        p = logits[image].sigmoid()[:, labels]
        focal = -0.25 * (1 - p) ** 2 * p.log() + 0.75 * p**2 * (1 - p).log()
        l1 = (boxes[image, :, None] - wanted).abs().sum(dim=2)
        giou = generalized_box_iou(
            *(box_convert(each, "cxcywh", "xyxy") for each in (boxes[image], wanted))
        )
        cost, objects = (2 * focal + 5 * l1 - 2 * giou).detach(), list(range(count))
        choices = map(list, permutations(range(len(p)), count))
        queries = min(choices, key=lambda each: cost[each, objects].sum())
        hot = torch.zeros_like(logits[image])
        hot[queries] = one_hot(labels, CLASSES).float()
        totals += torch.stack(
            [
                2 * sigmoid_focal_loss(logits[image], hot, 0.25, 2, "sum"),
                5 * l1[queries, objects].sum(),
                2 * (1 - giou[queries, objects]).sum(),
            ]
        )
    return totals


@pytest.mark.parametrize("counts", [[3, 0, 1], [0, 0]])
def test_terms_and_gradients_equal_those_of_the_best_assignment(counts):
    predictions, targets = case(counts)
    terms = set_losses(predictions, targets, SetLoss())
    *earlier, last = (
        by_brute_force(*each, targets)
        for each in zip(predictions.logits, predictions.boxes, strict=True)
    )
    unnamed = targets._replace(labels=0 * targets.labels)
    encoder = by_brute_force(predictions.proposal_logits, predictions.proposal_boxes, unnamed)
    expected = dict(zip(["focal", "l1", "giou"], last, strict=True))
    expected |= {"auxiliary": sum(earlier).sum(), "encoder": encoder.sum()}
    totals = {name: term.total for name, term in terms.items()}
    assert_close(totals, expected)
    assert {term.over for term in terms.values()} == {sum(counts)}
    inputs = list(vars(predictions).values())
    assert_close(*(torch.autograd.grad(sum(each.values()), inputs) for each in (totals, expected)))


def test_more_objects_than_queries_and_certain_logits_stay_finite():
    predictions, targets = case([4], queries=2)
    plain = SimpleNamespace(logits=1000 * predictions.logits, boxes=predictions.boxes)
    terms = set_losses(plain, targets, SetLoss(gamma=0.5, auxiliary=False))
    sum(term.total for term in terms.values()).backward()
    assert list(terms) == ["focal", "l1", "giou"] and predictions.logits.grad.isfinite().all()


def test_a_diverged_model_gives_a_loss_that_the_loop_can_refuse():
    predictions, targets = case([2])
    predictions.boxes = predictions.boxes * torch.nan
    assert set_losses(predictions, targets, SetLoss())["l1"].total.isnan()


def test_padding_is_zero_after_normalising():
    pixels, sizes = model_inputs([torch.full((*each, 3), 255).byte() for each in [(2, 5), (4, 3)]])
    assert sizes.tolist() == [[2, 5], [4, 3]] and pixels.shape == (2, 3, 4, 5)
    assert_close(pixels[0, :, 1, 4], torch.tensor([0.515 / 0.229, 0.544 / 0.224, 0.594 / 0.225]))
    assert not pixels[0, :, 2:].any() and not pixels[1, :, :, 3:].any()
