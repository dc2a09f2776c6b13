"""The colours that ImageNet's networks expect."""

import torch
from torch import Tensor

_MEAN_AND_DEVIATION = 255 * torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])


def normalised(pixels: Tensor) -> Tensor:
    """(..., H, W, 3) uint8 -> (..., 3, H, W) float32."""
    mean, deviation = _MEAN_AND_DEVIATION.to(pixels.device, non_blocking=True)[:, :, None, None]
    return pixels.movedim(-1, -3).float().sub_(mean).div_(deviation)
