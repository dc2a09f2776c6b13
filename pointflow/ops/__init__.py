"""Geometric operators on packed point clouds.

Clouds are packed into one (N, 3) float32 tensor, and `offsets`, an int64 CPU tensor of length
B + 1, says where each starts and ends. Indices address the packed tensor, and -1 is padding.
"""

from pointflow.ops.ball_query import ball_query
from pointflow.ops.boxes import box_iou, box_nms, enclosing_boxes, points_in_boxes
from pointflow.ops.curves import curve_codes
from pointflow.ops.deformable_attention import deformable_attention
from pointflow.ops.fps import farthest_point_sample
from pointflow.ops.group import group
from pointflow.ops.interpolate import interpolate
from pointflow.ops.kernel_points import kernel_point_sums
from pointflow.ops.knn import knn
from pointflow.ops.patch_attention import patch_attention
from pointflow.ops.submanifold import submanifold_conv, voxel_neighbours
from pointflow.ops.window_attention import RelativeEncoding, window_attention
from pointflow.ops.window_attention.windows import Windows, find_windows

__all__ = [
    "RelativeEncoding",
    "Windows",
    "ball_query",
    "box_iou",
    "box_nms",
    "curve_codes",
    "deformable_attention",
    "enclosing_boxes",
    "farthest_point_sample",
    "find_windows",
    "group",
    "interpolate",
    "kernel_point_sums",
    "knn",
    "patch_attention",
    "points_in_boxes",
    "submanifold_conv",
    "voxel_neighbours",
    "window_attention",
]
