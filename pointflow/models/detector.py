"""What a 3D detector returns. The task makes its losses and its scores from these."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor

from pointflow.models.boxes import Detections


class Votes(NamedTuple):
    seeds: Tensor  # (B, S) int64: which of its cloud's points casts each vote
    xyz: Tensor  # (B, S, 3)


class Proposals(NamedTuple):
    """K for each scene, in float32. H is the number of heading bins."""

    clusters: Tensor  # (B, K, 3): where their votes gathered
    objectness: Tensor  # (B, K, 2) logits; the second is for an object
    centres: Tensor  # (B, K, 3)
    heading_logits: Tensor  # (B, K, H)
    heading_residuals: Tensor  # (B, K, H), in half bins
    size_logits: Tensor  # (B, K, C)
    size_residuals: Tensor  # (B, K, C, 3), as shares of each template
    class_logits: Tensor  # (B, K, C)
    templates: Tensor  # (C, 3)


class Segmentation(NamedTuple):
    """Maps of (B, channels, h, w), each at its own stride. The first class is background."""

    main: Tensor
    auxiliary: Tensor
    features: Tensor


class Refinement(NamedTuple):
    proposals: Tensor  # (B, R, 7)
    filled: Tensor  # (B, R) bool: whether each holds a point
    residuals: Tensor  # (B, R, 7)
    class_logits: Tensor  # (B, R, C)
    iou_logits: Tensor  # (B, R)
    positive_iou: float  # from which a proposal learns its object's box and class


class Detected(NamedTuple):
    detections: Detections  # before NMS; final only in evaluation
    votes: Votes
    proposals: Proposals
    segmentations: Mapping[str, Segmentation] = {}
    refinement: Refinement | None = None
    image_classes: Tensor | None = None  # (B, H, W), in evaluation
