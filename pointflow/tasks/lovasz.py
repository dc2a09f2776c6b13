"""The Lovász-softmax loss (Berman, Triki and Blaschko, CVPR 2018): a surrogate for 1 - mIoU."""

import torch
from torch import Tensor


def lovasz_softmax(logits: Tensor, labels: Tensor, offsets: Tensor) -> Tensor:
    """The sum over clouds of each one's mean loss over its own classes, in float32.

    No cloud's loss depends on another's, so any split over workers gives the same step.

    Args:
        logits: (N, classes).
        labels: (N,) class indices, or -1 to ignore a point. A cloud of only those adds zero.
        offsets: (B + 1,), on the CPU.
    """
    members = labels == torch.arange(logits.shape[1], device=logits.device)[:, None]
    probabilities = logits.float().T.softmax(dim=0)
    # With no error an ignored point is ranked last, where it changes no other's weight.
    errors = torch.where(members, 1 - probabilities, probabilities) * (labels >= 0)
    sizes = offsets.diff().tolist()
    clouds = zip(errors.split(sizes, dim=1), members.split(sizes, dim=1), strict=True)
    return torch.stack([_cloud_loss(*cloud) for cloud in clouds]).sum()


def _cloud_loss(errors: Tensor, members: Tensor) -> Tensor:
    """Both are (classes, n). Each error is weighted by the IoU that getting it wrong too costs."""
    errors, order = errors.sort(dim=1, descending=True, stable=True)
    members = members.gather(1, order)
    totals = members.sum(dim=1, keepdim=True)
    intersections = totals - members.cumsum(dim=1)
    unions = (intersections + torch.arange(1, errors.shape[1] + 1, device=errors.device)).float()
    # In closed form, since the difference of two successive IoUs would lose most of its digits.
    # An absent class has no intersection, and so no weight.
    weights = torch.where(members, 1, intersections / (unions - 1).clamp(min=1)) / unions
    return (errors * weights).sum() / totals.count_nonzero().clamp(min=1)
