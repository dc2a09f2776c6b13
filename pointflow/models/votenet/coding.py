"""Boxes as heading bins and size templates, with residuals."""

import torch
from torch import Tensor

from pointflow.models.boxes import Detections, wrapped
from pointflow.models.detector import Proposals

_SMALLEST = 0.01  # metres


def encode_heading(yaw: Tensor, bins: int) -> tuple[Tensor, Tensor]:
    """The nearest bin, and the rest in half bins."""
    position = yaw * (bins / (2 * torch.pi))
    nearest = (position + 0.5).floor()
    return nearest.long() % bins, 2 * (position - nearest)


def entry(values: Tensor, index: Tensor) -> Tensor:
    """(B, K, n, ...) and (B, K) -> (B, K, ...)."""
    index = index.view(*index.shape, *[1] * (values.dim() - 2))
    return values.take_along_dim(index, dim=2).squeeze(2)


@torch.no_grad()
def decode(proposals: Proposals, upright: bool) -> Detections:
    heading, size = proposals.heading_logits.argmax(dim=2), proposals.size_logits.argmax(dim=2)
    step = 2 * torch.pi / proposals.heading_logits.shape[2]
    yaw = wrapped(step * (heading + entry(proposals.heading_residuals, heading) / 2))
    sizes = proposals.templates[size] * (1 + entry(proposals.size_residuals, size))
    boxes = [proposals.centres, sizes.clamp(min=_SMALLEST), yaw[..., None] * (not upright)]
    return Detections(
        torch.cat(boxes, dim=2),
        proposals.objectness.softmax(dim=2)[..., 1],
        proposals.class_logits.softmax(dim=2),
    )
