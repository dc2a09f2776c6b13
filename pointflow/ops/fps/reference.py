"""Farthest point sampling, with a pass over the whole cloud for each sample."""

from itertools import pairwise

import torch
from torch import Tensor

from pointflow.ops.distance import squared_distances


def farthest_point_sample(points: Tensor, offsets: list[int], counts: list[int]) -> Tensor:
    """`counts[b]` samples of each cloud b, one cloud after another."""
    indices = points.new_full((sum(counts),), -1, dtype=torch.int64)
    for (start, stop), samples in zip(pairwise(offsets), indices.split(counts), strict=False):
        cloud = points[start:stop]
        gaps = cloud.new_full((len(cloud),), torch.inf)
        for step in range(min(len(samples), len(cloud))):
            farthest = gaps.argmax(dim=0, keepdim=True)  # the first, of equals
            samples[step : step + 1] = start + farthest
            gaps = gaps.minimum(squared_distances(cloud[farthest], cloud)[0])
            gaps.index_fill_(0, farthest, -1)  # below its duplicates, which are at 0
    return indices
