"""VoteNet's targets and losses."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, huber_loss

from pointflow.config.detection3d import DetectionLoss
from pointflow.data.detection.batches import Truth
from pointflow.models.boxes import boxes_around, pick
from pointflow.models.detector import Proposals, Votes
from pointflow.models.votenet.coding import encode_heading, entry
from pointflow.tasks.task import Term

# The paper's weights, with the factor of 10 that it gives their sum.
_WEIGHTS = {
    "vote": 10,
    "objectness": 5,
    "centre": 10,
    "coverage": 10,
    "heading_bin": 1,
    "heading": 10,
    "size_template": 1,
    "size": 10,
    "class": 1,
}
_NEGATIVE_WEIGHT, _POSITIVE_WEIGHT = 0.2, 0.8


def mean_where(values: Tensor, mask: Tensor, weight: float = 1) -> Term:
    return Term(weight * values.where(mask, 0).sum(), mask.sum())


def class_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """(B, K, C) and (B, K) -> (B, K)."""
    return cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none").view_as(labels)


def huber(values: Tensor, targets: Tensor) -> Tensor:
    return huber_loss(values, targets, reduction="none")


def vote_targets(xyz: Tensor, seeds: Tensor, truth: Truth) -> tuple[Tensor, Tensor]:
    """Where (B, S) `seeds` of the (B, P, 3) points may vote: (B, S, slots, 3), and which must.

    A point in several boxes has three slots: for the first box, the second and the last.
    """
    count = truth.labels.shape[1]
    if truth.instance is not None:
        # The middle of the object's sampled points. Points of no object make up one more.
        owners = (truth.instance % (count + 1))[..., None].expand_as(xyz)
        ends = [
            xyz.new_zeros((len(xyz), count + 1, 3)).scatter_reduce(
                1, owners, xyz, how, include_self=False
            )
            for how in ("amin", "amax")
        ]
        own = pick(truth.instance, seeds)
        return pick(sum(ends) / 2, own.clamp(min=0))[:, :, None], own >= 0  # type: ignore[arg-type]
    around = boxes_around(pick(xyz, seeds), truth.boxes, truth.labels >= 0, max(count, 3))
    first, second, last = around[..., 0], around[..., 1], around[..., 2:].amax(dim=2)
    slots = torch.stack([first, second, last], dim=2).maximum(first.clamp(min=0)[..., None])
    return pick(truth.boxes[..., :3], slots.flatten(1)).unflatten(1, (-1, 3)), first >= 0


def votenet_loss(
    votes: Votes, proposals: Proposals, xyz: Tensor, truth: Truth, settings: DetectionLoss
) -> dict[str, Term]:
    targets, on_object = vote_targets(xyz, votes.seeds, truth)
    misses = (votes.xyz[:, :, None] - targets).abs().sum(dim=3).amin(dim=2)

    # In a scene with no box, every distance is infinite and every proposal a negative.
    distances, nearest = _squared_distances(proposals.clusters.detach(), truth).min(dim=2)
    positive, negative = distances < settings.near**2, distances > settings.far**2
    objectness = class_losses(proposals.objectness, positive.long())
    objectness = objectness * torch.where(positive, _POSITIVE_WEIGHT, _NEGATIVE_WEIGHT)

    gaps = _squared_distances(proposals.centres, truth)
    boxes, labels = pick(truth.boxes, nearest), pick(truth.labels, nearest).clamp(min=0)
    heading, turn = encode_heading(boxes[..., 6], proposals.heading_logits.shape[2])
    stretch = boxes[..., 3:6] / proposals.templates[labels] - 1
    terms = {
        "vote": (misses, on_object),
        "objectness": (objectness, positive | negative),
        "centre": (gaps.min(dim=2).values, positive),
        "coverage": (gaps.min(dim=1).values, truth.labels >= 0),
        "heading_bin": (class_losses(proposals.heading_logits, heading), positive),
        "heading": (huber(entry(proposals.heading_residuals, heading), turn), positive),
        "size_template": (class_losses(proposals.size_logits, labels), positive),
        "size": (huber(entry(proposals.size_residuals, labels), stretch).mean(dim=2), positive),
        "class": (class_losses(proposals.class_logits, labels), positive),
    }
    return {name: mean_where(*term, _WEIGHTS[name]) for name, term in terms.items()}


def _squared_distances(xyz: Tensor, truth: Truth) -> Tensor:
    """(B, K, G), to the true centres. Padding is infinitely far."""
    squares = (xyz[:, :, None] - truth.boxes[:, None, :, :3]).square().sum(dim=3)
    return squares.where(truth.labels[:, None] >= 0, torch.inf)
