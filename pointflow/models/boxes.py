"""Oriented boxes in dense batches. A box is its centre, its full sizes and its yaw: 7 values."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pointflow import ops
from pointflow.config.detection3d import DetectionEvaluation


class Objects(NamedTuple):
    boxes: np.ndarray  # (K, 7), most confident first
    labels: np.ndarray
    confidence: np.ndarray


class Detections(NamedTuple):
    boxes: Tensor  # (B, K, 7)
    confidence: Tensor  # (B, K): that it is an object at all
    probabilities: Tensor  # (B, K, C)

    def survivors(self, settings: DetectionEvaluation, xyz: Tensor | None = None) -> Tensor:
        """(B, K) bool: what NMS keeps of the confident boxes around some (B, P, 3) points."""
        eligible = self.confidence > settings.confidence
        if xyz is not None:
            eligible &= points_within(xyz, self.boxes, 1)[1] >= settings.fewest_points
        # The others form a class of their own, in which they suppress nothing that matters.
        classes = torch.where(eligible, self.probabilities.argmax(dim=2) + 1, 0)
        boxes, scores = self.boxes.flatten(0, 1), self.confidence.flatten()
        kept = ops.box_nms(
            boxes, scores, settings.overlap, classes.flatten(), offsets_of(classes), hulls=True
        )
        return kept.view_as(eligible) & eligible

    def confident(self, kept: Tensor, scene: int, least: float) -> Objects:
        """One scene's `kept` boxes from that confidence, each with its likeliest class."""
        boxes, confidence, probabilities, shown = (
            each[scene].cpu().numpy() for each in (*self, kept)
        )
        order = np.argsort(-confidence, kind="stable")
        order = order[(shown & (confidence >= least))[order]]
        return Objects(boxes[order], probabilities[order].argmax(axis=1), confidence[order])


def offsets_of(dense: Tensor) -> Tensor:
    """The offsets of a (B, n, ...) batch, once it is packed."""
    return torch.arange(len(dense) + 1) * dense.shape[1]


def pick(values: Tensor, indices: Tensor) -> Tensor:
    """(B, n, ...) and (B, m) -> (B, m, ...)."""
    return values.take_along_dim(indices.view(*indices.shape, *[1] * (values.dim() - 2)), dim=1)


def points_within(xyz: Tensor, boxes: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each box's first k points as (B, K, k) packed rows, or -1, and (B, K) how many it holds."""
    found = ops.points_in_boxes(
        xyz.flatten(0, 1), boxes.flatten(0, 1), k, offsets_of(xyz), offsets_of(boxes)
    )
    return found[0].unflatten(0, boxes.shape[:2]), found[1].view(boxes.shape[:2])


def boxes_around(xyz: Tensor, boxes: Tensor, real: Tensor, k: int) -> Tensor:
    """(B, n, k): the first k of a scene's `real` boxes that hold each point, or -1."""
    # Padding moves to where no point is.
    boxes = torch.where(real[..., None], boxes, 0)
    boxes[..., 2] += torch.where(real, 0, 1e9)
    found = ops.enclosing_boxes(
        xyz.flatten(0, 1), boxes.flatten(0, 1), k, offsets_of(xyz), offsets_of(boxes)
    )
    return torch.where(found < 0, -1, found % boxes.shape[1]).unflatten(0, xyz.shape[:2])


def turned(vectors: Tensor, angles: Tensor) -> Tensor:
    """(..., 3) vectors, counter-clockwise about z."""
    (x, y, z), cos, sin = vectors.unbind(-1), angles.cos(), angles.sin()
    return torch.stack([cos * x - sin * y, sin * x + cos * y, z], dim=-1)


def wrapped(angles: Tensor, period: float = 2 * torch.pi) -> Tensor:
    """Within half a period of zero."""
    return (angles + period / 2) % period - period / 2
