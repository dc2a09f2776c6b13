"""Calls that, between them, launch every Triton kernel. `test_compiling.py` compiles each launch.

An entry takes a number and scales its point counts by it. Nothing runs, so what a kernel returns
is uninitialised. An entry may call a public operator on CPU tensors, or a `cuda` module on meta
tensors, which take no memory and raise wherever a GPU would be waited for.
"""

from functools import partial

import torch

from pointflow.ops.ball_query import cuda as ball_query
from pointflow.ops.boxes import cuda as box_kernels
from pointflow.ops.deformable_attention import cuda as deformable_attention
from pointflow.ops.fps import cuda as fps
from pointflow.ops.fused import cuda as fused
from pointflow.ops.fused.rows import Rows
from pointflow.ops.group import cuda as group
from pointflow.ops.interpolate import cuda as interpolate
from pointflow.ops.knn import cuda as knn
from pointflow.ops.submanifold import cuda as submanifold
from pointflow.ops.window_attention import cuda as window_attention
from pointflow.ops.window_attention import windows
from pointflow.ops.window_attention.layout import Layout

# Makes the larger sizes need more than 32 bits.
HUGE = 2_000_000


def meta(*shape, dtype=torch.float32):
    return torch.empty(shape, dtype=dtype, device="meta")


def in_both_orders(scatter, *arguments):
    for deterministic in (True, False):
        torch.use_deterministic_algorithms(deterministic)
        scatter(*arguments)


def grouping(dtype, channels, size):
    indices = meta(size * HUGE + size, 3, dtype=torch.int64)
    grouped = group.gather(meta(size, channels, dtype=dtype), indices)
    in_both_orders(group.scatter, grouped, indices, size)


def interpolating(dtype, channels, size):
    indices, weights = meta(size * HUGE + size, 3, dtype=torch.int64), meta(size * HUGE + size, 3)
    sums = interpolate.weighted_gather(meta(size, channels, dtype=dtype), indices, weights)
    in_both_orders(interpolate.weighted_scatter, sums, indices, weights, size)


def clouds(size, points):
    """As many clouds as `size`, at an address whose alignment varies too."""
    offsets = [cloud * (points + size) for cloud in range(size + 1)]
    return meta(offsets[-1] + size, 3)[size:], offsets


def searching(search, points, k, size):
    packed, offsets = clouds(size, points)
    search(packed, packed[:], offsets, offsets, k, 0.5)


def sampling(points, size):
    fps.farthest_point_sample(*clouds(size, points), [size] * size)


def fusing(name, dtype, k, width, outputs, size, bare=False, flag=True, precision="highest"):
    """A pass and its backward pass. `bare` rows have nothing but values and counts."""
    groups = size * HUGE + size
    counts, layer = meta(groups, k), [meta(3, width), meta(outputs, width)]
    rows = Rows(meta(groups * k, width, dtype=dtype), counts)
    if not bare:
        indices, centres = meta(groups, k, dtype=torch.int64), meta(groups, width, dtype=dtype)
        values = meta(size, width, dtype=dtype)
        rows = Rows(values, counts, indices, centres, meta(groups, k, 3), meta(3, width))
    scores = Rows(meta(groups * k, outputs, dtype=dtype), counts)
    arguments = {
        "summarise": [rows, flag],
        "project": [rows, *layer],
        "project_max": [rows, *layer, flag],
        "attend": [scores, rows, meta(3, outputs), meta(outputs, outputs)],
    }[name]
    torch.set_float32_matmul_precision(precision)
    results = getattr(fused, name)(*arguments)
    in_both_orders(getattr(fused, f"{name}_backward"), *arguments, results, results, True)


def attending(dtype, heads, head_size, length, size):
    points, offsets = clouds(size, HUGE // 1000)
    # Past the operator, whose own meta function would hide a wait for the GPU.
    members, spans, places = windows._run(
        points, 0.16, torch.tensor(offsets), True, meta(size, dtype=torch.int64)
    )
    qkv, tables = (
        meta(len(points), 3, heads, head_size, dtype=dtype),
        meta(3, 3, length, heads, head_size),
    )
    given = qkv, tables, Layout(members, spans, places, 0.01, 1e-4)
    attended, log_sums = window_attention.attend(*given)
    window_attention.attend_backward(attended, attended, log_sums, *given)


def convolving(dtype, side, inputs, outputs, size):
    count = size * HUGE + size
    keys, features = meta(count, dtype=torch.int64), meta(count, inputs, dtype=dtype)
    neighbours = submanifold.find(keys, keys, [0] * side**2, side)
    torch.set_float32_matmul_precision("highest")
    sums = submanifold.convolve(features, meta(side**3, inputs, outputs, dtype=dtype), neighbours)
    submanifold.correlate(features, sums, neighbours)


def containing(by_box, size):
    points, offsets = clouds(size, HUGE // 1000)
    box_offsets = [cloud * size for cloud in range(size + 1)]
    box_kernels.contain(points, meta(size * size, 9), offsets, box_offsets, size, by_box)


def overlapping(size):
    rows = meta(size * HUGE + size, dtype=torch.int64)
    box_kernels.iou(meta(size, 9), meta(size, 9), rows, rows)
    box_kernels.suppress(meta(size, 9), meta(size, dtype=torch.int64), [*range(size + 1)], 0.25)


def deforming(dtype, heads, head_size, levels, points, size):
    weights = meta(size, size * HUGE // 1000 + size, heads, levels, points)
    values = meta(size, size * size * levels, heads, head_size, dtype=dtype)
    given = values, meta(*weights.shape, 2), weights, [(size, size)] * levels
    sums = deformable_attention.attend(*given)
    in_both_orders(deformable_attention.attend_backward, sums, *given)


LAUNCHES = {
    "knn small": partial(searching, knn.knn, 0, 16),
    "knn large": partial(searching, knn.knn, HUGE, 16),
    "knn large, k = 300": partial(searching, knn.knn, HUGE, 300),
    "knn small, k = 1024": partial(searching, knn.knn, 0, 1024),
    "ball_query small": partial(searching, ball_query.ball_query, 0, 32),
    "ball_query large": partial(searching, ball_query.ball_query, HUGE, 32),
    **{f"fps {most}": partial(sampling, most - 1000) for most in fps.WARPS_FOR},
    "fps large": partial(sampling, HUGE),
    "group float32": partial(grouping, torch.float32, 3),
    "group bfloat16": partial(grouping, torch.bfloat16, 256),
    "group float16": partial(grouping, torch.float16, 35),
    "group float64": partial(grouping, torch.float64, 1),
    "interpolate float32": partial(interpolating, torch.float32, 64),
    "interpolate bfloat16": partial(interpolating, torch.bfloat16, 35),
    "summarise": partial(fusing, "summarise", torch.float16, 5, 35, 1),
    "project": partial(fusing, "project", torch.float32, 16, 512, 64),
    "project, one row": partial(fusing, "project", torch.float32, 1, 1, 1, bare=True),
    "project_max": partial(fusing, "project_max", torch.float32, 300, 128, 1024, bare=True),
    "project_max in TF32": partial(
        fusing, "project_max", torch.float32, 16, 64, 64, bare=True, flag=False, precision="high"
    ),
    "attend": partial(fusing, "attend", torch.bfloat16, 8, 32, 4),
    "window_attention": partial(attending, torch.bfloat16, 6, 16, 80),
    "window_attention, no tables": partial(attending, torch.float32, 1, 100, 1),
    "submanifold": partial(convolving, torch.bfloat16, 3, 256, 256),
    "submanifold, stem": partial(convolving, torch.float32, 5, 1, 6),
    "boxes, contents by box": partial(containing, True),
    "boxes, contents by point": partial(containing, False),
    "boxes, IoU and NMS": overlapping,
    "deformable_attention": partial(deforming, torch.bfloat16, 8, 32, 4, 4),
    "deformable_attention, one of each": partial(deforming, torch.float32, 1, 1, 1, 1),
    "deformable_attention, wide": partial(deforming, torch.float16, 3, 200, 2, 3),
}
