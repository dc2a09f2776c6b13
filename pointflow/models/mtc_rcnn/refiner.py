"""The second stage, after LiDAR R-CNN (Li, Wang and Wang, CVPR 2021): a PointNet in each box."""

import torch
from torch import Tensor, nn

from pointflow import ops
from pointflow.config.votenet import RefinerSettings
from pointflow.data.detection.batches import Truth
from pointflow.models.boxes import pick, points_within, turned, wrapped
from pointflow.models.detector import Refinement
from pointflow.models.layers import MLP, random_keys
from pointflow.models.mtc_rcnn.transfer import GEOMETRY_WIDTH, box_geometry
from pointflow.models.votenet.backbone import kaiming
from pointflow.ops import fused

_MOST_LOG_GROWTH = 2


class Refiner(nn.Module):
    def __init__(self, inputs: int, classes: int, settings: RefinerSettings, upright: bool) -> None:
        super().__init__()
        self.settings, self.upright, width = settings, upright, settings.trunk[-1]
        self.norm = nn.BatchNorm1d(GEOMETRY_WIDTH + inputs)
        self.points = nn.Sequential(*list(MLP(GEOMETRY_WIDTH + inputs, settings.widths))[:-1])
        self.trunk = MLP(settings.widths[-1], settings.trunk)
        self.heads = nn.ModuleList()
        for part, outputs in enumerate([3, 3, 1, classes, 1]):  # centre, size, yaw, class and IoU
            last = nn.Linear(width, outputs, bias=False)
            self.heads.append(kaiming(nn.Sequential(nn.Linear(width, width), nn.ReLU(), last)))
            if part < 3:
                nn.init.zeros_(last.weight)

    def forward(self, boxes: Tensor, xyz: Tensor, features: Tensor) -> Refinement:
        """(B, R, 7) boxes, (B, P, 3) points and their (B * P, inputs) features."""
        k, enlarged = self.settings.points, boxes.clone()
        enlarged[..., 3:6] += self.settings.margin
        rows, held = (each.flatten(0, 1) for each in points_within(xyz, enlarged, k))

        # A box with too few points repeats them in turn. An empty one has only zeros.
        slots, found = torch.arange(k, device=rows.device), held.clamp(1, k)[:, None]
        rows = rows.gather(1, slots % found)
        geometry = box_geometry(ops.group(xyz.flatten(0, 1), rows), boxes.reshape(-1, 1, 7))
        points = geometry * (rows >= 0)[..., None]
        if features.shape[1]:
            points = torch.cat([points, ops.group(features, rows)], dim=2)
        points = self.norm(points.flatten(0, 1))

        if fused.suits(points, self.points):
            repeats = (slots < found) * ((k - 1 - slots) // found + 1)
            pooled = fused.max_mlp(self.points, points, repeats.float())
        else:
            pooled = self.points(points).unflatten(0, (-1, k)).max(dim=1).values
        shared = self.trunk(pooled).unflatten(0, boxes.shape[:2])
        centre, size, yaw, classes, iou = (head(shared).float() for head in self.heads)
        residuals = torch.cat([centre, size, yaw * (not self.upright)], dim=2)
        filled = held.view(boxes.shape[:2]) > 0
        return Refinement(boxes, filled, residuals, classes, iou[..., 0], self.settings.positive)


def best_matches(boxes: Tensor, truth: Truth) -> tuple[Tensor, Tensor]:
    """For (B, K, 7) boxes: the highest IoU with a true box, and which box that is."""
    ious = ops.box_iou(boxes[:, :, None], truth.boxes[:, None])
    return (ious * (truth.labels >= 0)[:, None]).max(dim=2)


def balanced_choice(
    boxes: Tensor, truth: Truth, seeds: Tensor, settings: RefinerSettings
) -> Tensor:
    """(B, R, 7): some of each scene's boxes at random, at most half of them on an object."""
    order = random_keys(seeds, boxes.shape[1]).argsort(dim=1, stable=True)
    boxes = pick(boxes, order)
    positive = best_matches(boxes, truth)[0] > settings.positive
    # Positives up to the half come first, then negatives, and then any further positives.
    turn = torch.where(positive, 2 * (positive.cumsum(dim=1) > settings.proposals // 2), 1)
    return pick(boxes, turn.argsort(dim=1, stable=True)[:, : settings.proposals])


def residuals_between(proposals: Tensor, targets: Tensor) -> Tensor:
    """(..., 7): the shift on a proposal's axes and in its sizes, the log growth, the turn."""
    sizes, yaw = proposals[..., 3:6], proposals[..., 6]
    shift = turned(targets[..., :3] - proposals[..., :3], -yaw) / sizes
    turn = wrapped(targets[..., 6] - yaw, torch.pi)  # a box turned by a half is the same box
    return torch.cat([shift, (targets[..., 3:6] / sizes).log(), turn[..., None]], dim=-1)


def refined_boxes(refinement: Refinement) -> Tensor:
    """(B, R, 7). An empty proposal stays as it is."""
    centres, sizes, yaw = refinement.proposals.split(3, dim=2)
    shift, growth, turn = (refinement.residuals.detach() * refinement.filled[..., None]).split(
        3, dim=2
    )
    growth = growth.clamp(-_MOST_LOG_GROWTH, _MOST_LOG_GROWTH).exp()
    return torch.cat(
        [centres + turned(shift * sizes, yaw[..., 0]), sizes * growth, wrapped(yaw + turn)], dim=2
    )
