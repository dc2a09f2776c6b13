from math import pi, sqrt

import pytest
import torch
from torch.testing import assert_close

from pointflow import ops
from tests.ops.boxes import random_boxes, shapely_iou

COUNT = 250
BOXES, OTHERS = random_boxes(COUNT), random_boxes(COUNT, seed=1)
CUBE = torch.tensor([0.0, 0, 0, 2, 2, 2, 0])


def changed(boxes=BOXES, ahead=0, left=0, up=0, scale=(1, 1, 1), turn=0):
    """Moves boxes by fractions of their own sizes, along their own axes."""
    x, y, z, length, width, height, yaw = boxes.T
    step = torch.complex(ahead * length, left * width) * torch.exp(1j * yaw)
    sizes = boxes[:, 3:6] * torch.tensor(scale)
    return torch.column_stack([x + step.real, y + step.imag, z + up * height, sizes, yaw + turn])


TINY_TURNS = torch.logspace(-8, -1, COUNT)
NEEDLES = changed(scale=(4, 0.1, 1))
UPRIGHT = (BOXES * 4).ceil() / 4 * torch.tensor([1, 1, 1, 1, 1, 1, 0])
PAIRS = {
    "random": (BOXES, OTHERS),
    "identical": (BOXES, BOXES),
    "touching at a face": (BOXES, changed(ahead=1, left=0.3)),
    "touching at an edge": (BOXES, changed(ahead=1, left=-1)),
    "stacked": (BOXES, changed(up=1)),
    "sliding along a face": (BOXES, changed(ahead=0.4)),
    "nested": (BOXES, changed(scale=(0.05, 0.05, 0.5), turn=1)),
    "nested in a corner": (BOXES, changed(ahead=0.25, left=0.25, scale=(0.5, 0.5, 1))),
    "quarter-turned": (BOXES, changed(turn=pi / 2)),
    "half-turned": (BOXES, changed(turn=pi)),
    "nearly parallel": (BOXES, changed(turn=TINY_TURNS)),
    "nearly parallel and touching": (BOXES, changed(left=1, turn=TINY_TURNS)),
    "needles": (NEEDLES, changed(NEEDLES, ahead=0.1, turn=TINY_TURNS)),
    "upright on a lattice": (UPRIGHT, UPRIGHT.roll(1, 0)),
}


def test_cases_by_hand(backend):
    others = torch.tensor(
        [
            [1, 0, 0, 2, 2, 2, 0],
            [1, 1, 1, 2, 2, 2, 0],
            [0, 0, 0, 1, 1, 1, 0.3],
            [0, 0, 0, 2, 2, 2, pi / 4],  # an octagon of area 8 (sqrt 2 - 1)
            [1, 0, 0, sqrt(2), sqrt(2), 2, pi / 4],  # half of a diamond of area 2
            [0, 0, 0, 1, 6, 2, pi / 2],
        ]
    )
    expected = torch.tensor([4 / 12, 1 / 15, 1 / 8, 1 / sqrt(2), 1 / 5, 2 / 8])
    assert_close(ops.box_iou(CUBE, others), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("distance", [0, 1e5])
@pytest.mark.parametrize("kind", PAIRS)
def test_iou_agrees_with_shapely(backend, kind, distance):
    away = torch.tensor([1, -0.7, 0.01, 0, 0, 0, 0]) * distance
    pair = torch.stack(PAIRS[kind]) + away
    found = ops.box_iou(pair, pair.flip(0))
    expected = torch.tensor(shapely_iou(*pair)).float().expand(2, -1)
    assert_close(found, expected, rtol=0, atol=1e-5)
    assert 0 <= found.min() <= found.max() <= 1


@pytest.mark.parametrize("unit", [1e-6, 1e9])
def test_the_unit_of_length_does_not_matter(backend, unit):
    scale = torch.tensor([unit] * 6 + [1])
    found = ops.box_iou(BOXES * scale, OTHERS * scale)
    assert_close(found, ops.box_iou(BOXES, OTHERS), rtol=0, atol=1e-5)


def test_separate_boxes_give_exactly_zero(backend):
    separate = torch.tensor(shapely_iou(BOXES, OTHERS) == 0)
    assert separate.sum() > 20
    assert not ops.box_iou(BOXES, OTHERS)[separate].any()


@pytest.mark.parametrize("scale", [(0, 1, 1), (1, 0, 1), (1, 1, 0), (0, 0, 0)])
def test_a_box_with_no_volume_gives_zero(backend, scale):
    both = torch.stack([BOXES[:9], changed(BOXES[:9], scale=scale, turn=0.1)])
    assert not ops.box_iou(both, both[1]).any()
    assert not ops.box_iou(both[1], both).any()


def test_arguments_broadcast(backend):
    first, second = BOXES[:10].view(2, 5, 1, 7), OTHERS[:6].view(2, 1, 3, 7)
    assert_close(ops.box_iou(first, second), torch.tensor(shapely_iou(first, second)).float())
    assert ops.box_iou(first, second[:, :, :0]).shape == (2, 5, 0)
    assert ops.box_iou(CUBE, CUBE).tolist() == 1
