"""Between the cloud and the image. Each point knows its pixel, so both ways are indexing."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, interpolate, pad

from pointflow import ops
from pointflow.config.detection3d import DetectionEvaluation
from pointflow.config.votenet import Heads, MapSettings
from pointflow.data.detection.batches import Views
from pointflow.models.boxes import Detections, pick, points_within, turned
from pointflow.models.detector import Segmentation

GEOMETRY_WIDTH = 9


def box_geometry(points: Tensor, boxes: Tensor) -> Tensor:
    """(..., 3) points and (..., 7) boxes -> (..., 9): the place inside, and each face's gap."""
    local, half = turned(points - boxes[..., :3], -boxes[..., 6]), boxes[..., 3:6] / 2
    return torch.cat([local, half - local, half + local], dim=-1)


@torch.no_grad()
def proposal_map(found: Detections, xyz: Tensor, views: Views, settings: MapSettings) -> Tensor:
    """(B, 9 + C, H, W): at a point's pixel, its most confident box's geometry and classes."""
    (count, height, width), k = views.depth.shape, settings.points
    confidence = found.confidence * found.survivors(DetectionEvaluation())
    confidence, best = (
        each[:, : settings.proposals] for each in confidence.sort(descending=True, stable=True)
    )
    boxes, probabilities = pick(found.boxes, best), pick(found.probabilities, best)
    rows = torch.where(confidence[..., None] > 0, points_within(xyz, boxes, k)[0], -1)

    geometry = box_geometry(xyz.flatten(0, 1)[rows], boxes[:, :, None])
    claims = torch.cat([geometry, probabilities[:, :, None].expand(-1, -1, k, -1)], dim=3)
    claims = pad(claims.flatten(1, 2), (0, 0, 0, 1))  # a last one of zeros, for unclaimed pixels

    # Claims are in order of confidence, so the lowest number wins a pixel on every device.
    nothing = claims.shape[1] - 1
    numbers = torch.where(rows.flatten(1) < 0, nothing, torch.arange(nothing, device=rows.device))
    column, row = views.pixels.flatten(0, 1)[rows.flatten(1)].unbind(2)
    winners = rows.new_full((count, height * width), nothing)
    winners.scatter_reduce_(1, row * width + column, numbers, "amin")
    winners += torch.arange(count, device=rows.device)[:, None] * (nothing + 1)
    painted = ops.group(claims.flatten(0, 1), winners.view(-1, width))
    return painted.view(count, height, width, -1).permute(0, 3, 1, 2)


def at_points(maps: Tensor, views: Views) -> Tensor:
    """(B, C, h, w) -> (B, C, P): what upsampling would put at each point's pixel."""
    (column, row), (height, width) = (2 * views.pixels + 1).unbind(2), views.depth.shape[1:]
    grid = torch.stack([column / width, row / height], dim=2)[:, None] - 1
    return grid_sample(maps.float(), grid, padding_mode="border", align_corners=False)[:, :, 0]


def at_pixels(maps: Tensor, views: Views) -> Tensor:
    """(B, C, h, w) -> (B, C, H, W)."""
    return interpolate(maps, views.depth.shape[1:], mode="bilinear")


def believed(
    segmentation: Segmentation, heads: Heads, read: Callable[[Tensor, Views], Tensor], views: Views
) -> Tensor:
    """(B, C + 1, ...): the heads' mean probabilities, where `read` takes them."""
    names = ["main", "auxiliary"] if heads == "both" else [heads]
    each = [read(getattr(segmentation, name), views).softmax(dim=1) for name in names]
    return torch.stack(each).mean(dim=0)
