"""Geometric operators on packed point clouds.

Clouds are packed into one (N, 3) float32 tensor, and `offsets`, an int64 CPU tensor of length
B + 1, says where each starts and ends. Indices address the packed tensor, and -1 is padding.
"""

from pointflow.ops.ball_query import ball_query
from pointflow.ops.fps import farthest_point_sample
from pointflow.ops.group import group
from pointflow.ops.interpolate import interpolate
from pointflow.ops.knn import knn

__all__ = ["ball_query", "farthest_point_sample", "group", "interpolate", "knn"]
