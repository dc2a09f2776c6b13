"""Images of any sizes as one padded tensor."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from pointflow.data.imagenet import normalised
from pointflow.data.images.augment import View


class Targets(NamedTuple):
    """Padded with zeros to the most objects in an image."""

    boxes: Tensor  # (B, K, 4): centres and sizes, as fractions of the unpadded image
    labels: Tensor  # (B, K)
    counts: list[int]


class Images(NamedTuple):
    """They stay 8-bit and unpadded until they are on their device."""

    pictures: list[Tensor]  # each (H, W, 3) uint8
    targets: Targets

    @classmethod
    def of(cls, views: Sequence[View]) -> "Images":
        boxes = pad_sequence([torch.from_numpy(view.boxes) for view in views], batch_first=True)
        labels = pad_sequence([torch.from_numpy(view.labels) for view in views], batch_first=True)
        targets = Targets(boxes, labels, [len(view.labels) for view in views])
        return cls([torch.from_numpy(view.pixels) for view in views], targets)

    def to(self, device: torch.device) -> "Images":
        boxes, labels, *pictures = (
            each.to(device, non_blocking=True) for each in (*self.targets[:2], *self.pictures)
        )
        return Images(pictures, Targets(boxes, labels, self.targets.counts))

    @property
    def padded_pixels(self) -> int:
        """Of one image."""
        return int(np.max([each.shape[:2] for each in self.pictures], axis=0).prod())

    def divided(self, parts: int) -> list["Images"]:
        runs = np.array_split(np.arange(len(self.pictures)), parts)
        cuts = [slice(run[0], run[-1] + 1) for run in runs]
        boxes, labels, counts = self.targets
        return [
            Images(self.pictures[cut], Targets(boxes[cut], labels[cut], counts[cut]))
            for cut in cuts
        ]


def model_inputs(pictures: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Pixels (B, 3, H, W), normalised and then padded with zeros; (B, 2) sizes on the CPU."""
    sizes, device = torch.tensor([each.shape[:2] for each in pictures]), pictures[0].device
    pixels = torch.zeros(len(pictures), 3, *sizes.amax(dim=0).tolist(), device=device)
    for padded, picture in zip(pixels, pictures, strict=True):
        height, width, _ = picture.shape
        padded[:, :height, :width] = normalised(picture)
    return pixels, sizes
