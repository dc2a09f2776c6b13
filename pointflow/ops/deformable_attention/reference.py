"""Deformable attention as one `grid_sample` for each level."""

import torch
from torch import Tensor
from torch.nn.functional import grid_sample


def attend(
    values: Tensor, shapes: list[tuple[int, int]], locations: Tensor, weights: Tensor
) -> Tensor:
    """(B, S, M, D) -> (B, Q, M * D), summed in the dtype of `locations`."""
    batch, _, heads, size = values.shape
    maps = values.to(locations.dtype).permute(0, 2, 3, 1).flatten(0, 1)
    maps_by_level = maps.split([height * width for height, width in shapes], dim=2)
    # -1 and 2 are outside even a map of one pixel.
    grids = (2 * locations.nan_to_num(-1).clamp(-1, 2) - 1).transpose(1, 2).flatten(0, 1)
    weights = weights.transpose(1, 2).flatten(0, 1)
    total = maps.new_zeros(batch * heads, size, locations.shape[1])
    with torch.autocast(values.device.type, enabled=False):
        for level, (pixels, shape) in enumerate(zip(maps_by_level, shapes, strict=True)):
            samples = grid_sample(
                pixels.unflatten(2, shape), grids[:, :, level], align_corners=False
            )
            total = total + (samples * weights[:, None, :, level]).sum(dim=3)
    by_query = total.unflatten(0, (batch, heads)).permute(0, 3, 1, 2)
    return by_query.flatten(2).to(values.dtype).contiguous()
