"""The set loss: each object is matched to one query, and all other queries should find nothing."""

from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import logsigmoid

from pointflow.config.detection2d import SetLoss
from pointflow.tasks.detection2d.batches import Targets
from pointflow.tasks.task import Term

_PARTS = ("focal", "l1", "giou")
TERMS = (*_PARTS, "auxiliary", "encoder")


def set_losses(predictions: Any, targets: Targets, settings: SetLoss) -> dict[str, Term]:
    """Every term counts the boxes. In a step with none, the loop divides by one."""
    layers = slice(None) if settings.auxiliary else slice(-1, None)
    parts = _layer_losses(predictions.logits[layers], predictions.boxes[layers], targets, settings)
    totals = dict(zip(_PARTS, parts[-1], strict=True))
    if len(parts) > 1:
        totals["auxiliary"] = parts[:-1].sum()
    if getattr(predictions, "proposal_logits", None) is not None:
        proposals = predictions.proposal_logits[None], predictions.proposal_boxes[None]
        any_object = targets._replace(labels=torch.zeros_like(targets.labels))
        totals["encoder"] = _layer_losses(*proposals, any_object, settings).sum()
    return {name: Term(total, sum(targets.counts)) for name, total in totals.items()}


def _layer_losses(logits: Tensor, boxes: Tensor, targets: Targets, settings: SetLoss) -> Tensor:
    """(layers, B, Q, C) and (layers, B, Q, 4) -> (layers, 3): the weighted sums of `_PARTS`."""
    logits, boxes = logits.float(), boxes.float()
    layer, image, query, target = match(logits, boxes, targets, settings)
    matched = logits[layer, image, query, targets.labels[image, target]]
    pairs = _pair_costs(matched, boxes[layer, image, query], targets.boxes[image, target], settings)
    focal, l1, giou = (part.sum(dim=1) for part in pairs)
    # Every output is charged as a negative, and a pair's cost corrects that for its own.
    negatives = (1 - settings.alpha) * _focal(-logits, settings.gamma).sum(dim=(1, 2, 3))
    return torch.stack([focal + settings.focal * negatives, l1, giou], dim=1)


@torch.no_grad()
def match(logits: Tensor, boxes: Tensor, targets: Targets, settings: SetLoss) -> Tensor:
    """(4, layers, pairs): the layer, image, query and object of each cheapest one-to-one pair."""
    layers, _, queries, _ = logits.shape
    of_objects = logits.gather(3, targets.labels[None, :, None].expand(layers, -1, queries, -1))
    focal, l1, giou = _pair_costs(of_objects, boxes[..., None, :], targets.boxes[:, None], settings)
    # One transfer for all layers and images. A NaN is left for the loop to find in the loss.
    costs = (focal + l1 + giou).nan_to_num(0, 0, 0).cpu().numpy()
    pairs = []
    for layer in range(layers):
        for image, count in enumerate(targets.counts):
            query, target = linear_sum_assignment(costs[layer, image, :, :count])
            pairs.append(np.stack(np.broadcast_arrays(layer, image, query, target)))
    indices = torch.from_numpy(np.hstack(pairs)).to(logits.device, non_blocking=True)
    return indices.view(4, layers, indices.shape[1] // layers)


def _pair_costs(
    logits: Tensor, boxes: Tensor, wanted: Tensor, settings: SetLoss
) -> tuple[Tensor, Tensor, Tensor]:
    """What pairing a query with an object adds to each part. `logits` are for its class."""
    alpha, gamma = settings.alpha, settings.gamma
    return (
        settings.focal * (alpha * _focal(logits, gamma) - (1 - alpha) * _focal(-logits, gamma)),
        settings.l1 * (boxes - wanted).abs().sum(dim=-1),
        settings.giou * (1 - generalised_iou(boxes, wanted)),
    )


def _focal(logits: Tensor, gamma: float) -> Tensor:
    """-(1 - p)^gamma ln p. In logarithms, since a power below 1 has no gradient at 0."""
    log_p = logsigmoid(logits)
    return -(gamma * (log_p - logits)).exp() * log_p


def generalised_iou(first: Tensor, second: Tensor) -> Tensor:
    """Of (..., 4) centres and sizes, which broadcast. One of each pair must have an area."""
    (low, high), (other_low, other_high) = corners(first), corners(second)
    overlap = _area((high.minimum(other_high) - low.maximum(other_low)).clamp(min=0))
    hull = _area(high.maximum(other_high) - low.minimum(other_low))
    union = _area(first[..., 2:]) + _area(second[..., 2:]) - overlap
    return overlap / union - (hull - union) / hull


def corners(boxes: Tensor) -> tuple[Tensor, Tensor]:
    centres, halves = boxes[..., :2], boxes[..., 2:] / 2
    return centres - halves, centres + halves


def _area(sides: Tensor) -> Tensor:
    return sides[..., 0] * sides[..., 1]
