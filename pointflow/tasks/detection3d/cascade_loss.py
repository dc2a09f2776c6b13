"""The losses of MTC-RCNN's image networks and of its refiner."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, pad

from pointflow import ops
from pointflow.config.detection3d import DetectionLoss
from pointflow.data.detection.batches import Truth, Views
from pointflow.models.boxes import boxes_around, pick
from pointflow.models.detector import Refinement, Segmentation
from pointflow.models.mtc_rcnn.refiner import best_matches, refined_boxes, residuals_between
from pointflow.models.mtc_rcnn.transfer import at_pixels
from pointflow.tasks.detection3d.votenet_loss import class_losses, huber, mean_where
from pointflow.tasks.task import Term

_BOX_WEIGHT = 20


def pixel_labels(views: Views, truth: Truth) -> Tensor:
    """(B, H, W): 1 + the class of the smallest box around a pixel, 0 for none, -1 with no depth."""
    order = truth.boxes[..., 3:6].prod(dim=2).argsort(dim=1, stable=True)
    boxes, labels = pick(truth.boxes, order), pick(truth.labels, order)
    around = boxes_around(views.xyz().flatten(1, 2), boxes, labels >= 0, 1)[..., 0]
    classes = pad(labels + 1, (1, 0)).gather(1, around + 1)
    return classes.view(views.depth.shape).where(views.depth > 0, -1)


def segmentation_loss(
    name: str, segmentation: Segmentation, views: Views, labels: Tensor, settings: DetectionLoss
) -> dict[str, Term]:
    heads = {
        name: (segmentation.main, 1),
        f"{name}_auxiliary": (segmentation.auxiliary, settings.auxiliary),
    }
    terms, known = {}, (labels >= 0).sum()
    for key, (logits, weight) in heads.items():
        total = cross_entropy(at_pixels(logits, views), labels, ignore_index=-1, reduction="sum")
        terms[key] = Term(settings.segmentation * weight * total, known)
    return terms


def refinement_loss(
    refinement: Refinement, truth: Truth, settings: DetectionLoss
) -> dict[str, Term]:
    proposals, filled = refinement.proposals, refinement.filled
    overlap, nearest = best_matches(proposals, truth)
    positive = filled & (overlap > refinement.positive_iou)
    boxes, labels = pick(truth.boxes, nearest), pick(truth.labels, nearest).clamp(min=0)

    # Padding has no size, whose logarithm would spoil even a masked gradient.
    targets = residuals_between(proposals, boxes.where(positive[..., None], proposals))
    errors = huber(refinement.residuals, targets).split(3, dim=2)
    box = torch.stack([part.mean(dim=2) for part in errors]).sum(dim=0)
    reached = ops.box_iou(refined_boxes(refinement), boxes)
    iou = binary_cross_entropy_with_logits(refinement.iou_logits, reached, reduction="none")
    weight = settings.refinement
    return {
        "refined_box": mean_where(box, positive, weight * _BOX_WEIGHT),
        "refined_class": mean_where(
            class_losses(refinement.class_logits, labels), positive, weight
        ),
        "refined_iou": mean_where(iou, filled, weight),
    }
