"""Boxes for the tests, and their geometry by Shapely in float64."""

import numpy as np
import pytest
import torch


def random_boxes(count, seed=0):
    """Around the unit cube, so that most overlap."""
    low, high = [0, 0, 0, 0.1, 0.1, 0.1, -7], [1, 1, 1, 1.5, 1.5, 1.5, 7]
    return torch.tensor(np.random.default_rng(seed).uniform(low, high, (count, 7))).float()


def _corners(boxes):
    """(..., 4) complex numbers."""
    signs = np.array([1 + 1j, -1 + 1j, -1 - 1j, 1 - 1j]) / 2
    x, y, _, length, width, _, yaw = np.moveaxis(boxes[..., None], -2, 0)
    return x + 1j * y + (signs.real * length + 1j * signs.imag * width) * np.exp(1j * yaw)


def hulls_of(boxes):
    corners, hulls = _corners(boxes.double().numpy()), boxes.double()
    hulls[:, 3], hulls[:, 4] = (
        torch.tensor(np.ptp(x, axis=1)) for x in (corners.real, corners.imag)
    )
    hulls[:, 6] = 0
    return hulls


def shapely_iou(first, second):
    shapely = pytest.importorskip("shapely")
    pair = np.stack(np.broadcast_arrays(first.double().numpy(), second.double().numpy()))
    pair[..., :3] -= pair[0, ..., :3].copy()
    corners = _corners(pair)
    footprints = shapely.polygons(np.stack([corners.real, corners.imag], axis=-1))
    # Without a grid, Shapely can fail on edges that all but coincide.
    area = shapely.area(shapely.intersection(*footprints, grid_size=1e-11))
    tops, bottoms = pair[..., 2] + pair[..., 5] / 2, pair[..., 2] - pair[..., 5] / 2
    shared = area * (tops.min(axis=0) - bottoms.max(axis=0)).clip(min=0)
    return shared / (pair[..., 3:6].prod(axis=-1).sum(axis=0) - shared)
