from math import inf, nan

import pytest
import torch

from pointflow import ops
from tests.ops.cases import cloud, on_a_line

POINTS = cloud("uniform", 4)
INDICES = torch.zeros(2, 3, dtype=torch.int64)

# Each takes the clouds under test in one of the places where a search accepts some.
PLACES = {
    "knn points": lambda points, offsets: ops.knn(points, 2, offsets=offsets),
    "knn queries": lambda points, offsets: ops.knn(POINTS, 2, points, None, offsets),
    "ball points": lambda points, offsets: ops.ball_query(points, POINTS, 1, 2, offsets),
    "ball queries": lambda points, offsets: ops.ball_query(POINTS, points, 1, 2, None, offsets),
    "fps points": lambda points, offsets: ops.farthest_point_sample(points, 2, offsets),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("points", "offsets", "cause"),
    [
        (POINTS.numpy(), None, "must be a tensor .* not ndarray"),
        (POINTS[None], None, r"shape \(N, 3\), not \(1, 4, 3\)"),
        (POINTS[:, :2], None, r"shape \(N, 3\), not \(4, 2\)"),
        (POINTS.double(), None, "must be float32, not torch.float64"),
        (on_a_line(0, nan, 1), None, "must be finite .* row 1"),
        (on_a_line(0, 1, -inf), None, "must be finite .* row 2"),
        (on_a_line(1e30, 1), None, r"within 1e\+18 .* row 0"),
        (POINTS, [0, 4], "offsets must be a tensor"),
        (POINTS, torch.tensor([[0, 4]]), "offsets must be a tensor of shape"),
        (POINTS, torch.tensor([0, 4]).int(), "offsets must be int64"),
        (POINTS, torch.tensor([0, 4], device="meta"), "on the CPU"),
        (POINTS, torch.tensor([], dtype=torch.int64), "must start at 0"),
        (POINTS, torch.tensor([1, 4]), "must start at 0"),
        (POINTS, torch.tensor([0, 9, 4]), "must not decrease, but 4 follows 9"),
        (POINTS, torch.tensor([0, 3]), "must end at 4"),
        (POINTS, torch.tensor([0, 5]), "must end at 4"),
    ],
)
def test_bad_clouds_are_refused_with_the_cause(place, points, offsets, cause):
    with pytest.raises(ValueError, match=cause):
        PLACES[place](points, offsets)


TWO = torch.tensor([0, 2, 4])


@pytest.mark.parametrize(
    ("operator", "arguments", "cause"),
    [
        (ops.knn, (POINTS, 0), "k must be at least 1"),
        (ops.knn, (POINTS, 2.5), "k must be an integer"),
        (ops.knn, (POINTS, 1, POINTS, TWO), "same number of clouds, not 2 and 1"),
        (ops.knn, (POINTS, 1, None, TWO, TWO), "without queries"),
        (ops.knn, (POINTS, 1, None, None, None, -1), "radius must be zero or more"),
        (ops.knn, (POINTS, 1, POINTS.to("meta")), "one device"),
        (ops.ball_query, (POINTS, POINTS, 1, -3), "k must be at least 1"),
        (ops.ball_query, (POINTS, POINTS, nan, 1), "radius must be zero or more"),
        (ops.ball_query, (POINTS, POINTS, None, 1), "radius must be a number"),
        (ops.ball_query, (POINTS, POINTS, 1, 1, None, TWO), "same number of clouds, not 1 and 2"),
        (ops.ball_query, (POINTS, POINTS.to("meta"), 1, 1), "one device"),
        (ops.farthest_point_sample, (POINTS, -1), "count must be at least 0"),
        (ops.farthest_point_sample, (POINTS, 0.25), "count must be an integer"),
        (ops.farthest_point_sample, (POINTS, [1], TWO), "one entry per cloud: 2, not 1"),
        (ops.farthest_point_sample, (POINTS, [2**62] * 2, TWO), "count must be at most"),
        (ops.group, (POINTS[0], INDICES), r"values must be a tensor of shape \(N, C\)"),
        (ops.group, (POINTS, INDICES[0]), r"indices must be a tensor of shape \(M, k\)"),
        (ops.group, (POINTS, INDICES.int()), "indices must be int64"),
        (ops.group, (POINTS, INDICES + 4), "from -1 to 3, but span 4 to 4"),
        (ops.group, (POINTS, INDICES - 2), "from -1 to 3, but span -2 to -2"),
        (ops.group, (POINTS, INDICES.to("meta")), "one device"),
        (ops.interpolate, (POINTS, INDICES, torch.ones(2, 1)), "the shape of indices"),
        (ops.interpolate, (POINTS.long(), INDICES, torch.ones(2, 3)), "floating point"),
        (ops.interpolate, (POINTS, INDICES.int(), torch.ones(2, 3)), "indices must be int64"),
        (ops.interpolate, (POINTS, INDICES + 4, torch.ones(2, 3)), "from -1 to 3"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(operator, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        operator(*arguments)
