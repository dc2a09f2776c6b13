"""Samples as tensors. Every cloud of a batch has the same number of points, P."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pointflow.config.detection3d import DetectionSampling
from pointflow.data.clouds import Clouds
from pointflow.data.detection.samples import Sample
from pointflow.data.imagenet import normalised

_FARTHEST = 8  # metres
_STRIDE = 8  # the image network's
_FLOOR_PERCENTILE = 0.99


class Views(NamedTuple):
    """Images padded at the bottom and right. They stay compact until they are on their device."""

    colour: Tensor  # (B, H, W, 3) uint8
    depth: Tensor  # (B, H, W): 0 with no reading, and -1 on padding
    rays: Tensor  # (B, 3, 3)
    pixels: Tensor  # (B, P, 2) int64: each point's column and row

    def images(self) -> Tensor:
        """(B, 4, H, W): normalised colour and depth, and zeros on padding."""
        depth = self.depth[:, None]
        return torch.cat([normalised(self.colour), depth / _FARTHEST], dim=1).mul_(depth >= 0)

    def xyz(self) -> Tensor:
        """(B, H, W, 3): where each pixel lies, if its depth is above 0."""
        rows, columns = (
            torch.arange(size, device=self.depth.device) for size in self.depth.shape[1:]
        )
        across, down, corner = self.rays[:, None, None].unbind(4)
        return (across * columns[:, None] + (down * rows[:, None, None] + corner)) * self.depth[
            ..., None
        ]


class Truth(NamedTuple):
    boxes: Tensor  # (B, G, 7), where G is at least 1
    labels: Tensor  # (B, G) int64, padded with -1
    instance: Tensor | None = None  # (B, P) int64: each point's box or -1, if the data tells


class Scenes(NamedTuple):
    clouds: Clouds
    views: Views | None
    truth: Truth  # in training, a model may choose by it which proposals to refine

    @property
    def xyz(self) -> Tensor:
        """(B, P, 3)."""
        return self.clouds.xyz.unflatten(0, (len(self.clouds), -1))

    def to(self, device: torch.device) -> "Scenes":
        def moved(parts: Any) -> Any:
            return parts._make(
                each if each is None else each.to(device, non_blocking=True) for each in parts
            )

        return Scenes(self.clouds.to(device), self.views and moved(self.views), moved(self.truth))


def feature_widths(settings: DetectionSampling) -> dict[str, int]:
    """In the order of their columns."""
    return {"height": 1 * settings.height, "colour": 3 * settings.colour}


def collate(
    samples: Sequence[Sample], settings: DetectionSampling, seeds: Sequence[int] | None = None
) -> Scenes:
    points = [{"xyz": each.xyz, **_features(each, settings)} for each in samples]
    clouds = Clouds.pack(points, list(points[0])[1:], seeds)
    instances = [each.instance for each in samples if each.instance is not None]
    truth = Truth(
        _padded([each.boxes for each in samples], np.float32),
        _padded([each.labels for each in samples], np.int64, fill=-1),
        _padded(instances, np.int64) if instances else None,
    )
    if not (views := [each.view for each in samples if each.view]):
        return Scenes(clouds, None, truth)
    packed = Views(
        _padded([each.colour for each in views], np.uint8, axes=2, step=_STRIDE),
        _padded([each.depth for each in views], np.float32, fill=-1, axes=2, step=_STRIDE),
        _padded([each.rays for each in views], np.float32),
        _padded([each.pixels for each in views], np.int64),
    )
    return Scenes(clouds, packed, truth)


def _features(sample: Sample, settings: DetectionSampling) -> dict[str, np.ndarray]:
    features, z = {}, sample.xyz[:, 2]
    if settings.height:
        features["height"] = z - np.percentile(z, _FLOOR_PERCENTILE)
    if sample.colour is not None:
        features["colour"] = sample.colour - 0.5
    return features


def _padded(
    arrays: Sequence[np.ndarray], dtype: type, fill: int = 0, axes: int = 1, step: int = 1
) -> Tensor:
    """Stacks them, with their first `axes` grown to a shared multiple of `step`."""
    shape = np.max([each.shape for each in arrays], axis=0).clip(1)
    shape[:axes] += -shape[:axes] % step
    stacked = np.full((len(arrays), *shape), fill, dtype)
    for place, array in zip(stacked, arrays, strict=True):
        place[tuple(map(slice, array.shape))] = array
    return torch.from_numpy(stacked)
