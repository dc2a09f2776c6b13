"""Window attention on a GPU: sizes and launches the kernels."""

import torch
import triton
from torch import Tensor

from pointflow.ops.cuda.host import launch
from pointflow.ops.window_attention.cuda import kernels
from pointflow.ops.window_attention.cuda.pairs import KEY, QUERY, Problem
from pointflow.ops.window_attention.layout import Layout
from pointflow.ops.window_attention.windows import SERVED

# Points in a tile. This, like a head's width, is the least that `tl.dot` takes.
HEIGHT = 16
# Values of a table's gradient that a program holds at once.
TABLE_BLOCK = 4096
# Enough to fill a GPU. More would only leave more partial sums to add up.
PROGRAMS = 1024


def attend(qkv: Tensor, tables: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    count, _, heads, size = qkv.shape
    attended = qkv.new_empty((count, heads, size))
    log_sums = qkv.new_empty((count, heads), dtype=torch.float32)
    width, programs = _width(size), triton.cdiv(count, HEIGHT) * heads
    arguments = _problem(qkv, tables, layout), count, attended, log_sums, HEIGHT, width
    launch(kernels.forward, programs, *arguments, num_warps=min(8, width // 8))
    return attended, log_sums


def attend_backward(
    gradient: Tensor,
    attended: Tensor,
    log_sums: Tensor,
    qkv: Tensor,
    tables: Tensor,
    layout: Layout,
) -> tuple[Tensor, Tensor]:
    (count, _, heads, size), rows = qkv.shape, 3 * tables.shape[2]
    problem, width = _problem(qkv, tables, layout), _width(size)
    bins = max(16, min(triton.next_power_of_2(rows), TABLE_BLOCK // width))
    shares = heads * triton.cdiv(rows, bins)
    parts = min(triton.cdiv(count, HEIGHT), triton.cdiv(PROGRAMS, shares))
    flow = kernels.Flow(
        gradient.contiguous(),
        log_sums.contiguous(),
        (gradient.float() * attended).sum(dim=2).contiguous(),
        qkv.new_empty(qkv.shape),
        log_sums.new_empty((parts, *tables.shape)),
    )
    # A tile takes as long as its busiest point, so the sparse keys get tiles of their own.
    queries = problem.members[:count]
    keys = queries[layout.spans[queries, SERVED].diff()[:, 0].argsort(stable=True)]
    for role, order in ((QUERY, queries), (KEY, keys)):
        arguments = problem, flow, order, count, parts, role, HEIGHT, width, bins
        launch(kernels.backward, parts * shares, *arguments, num_warps=8)
    return flow.to_qkv, flow.to_tables.sum(dim=0)


def _width(size: int) -> int:
    return triton.next_power_of_2(max(size, 16))


def _problem(qkv: Tensor, tables: Tensor, layout: Layout) -> Problem:
    length, heads, size = tables.shape[2:]
    return Problem(
        qkv.contiguous(),
        tables.contiguous(),
        layout.members.contiguous(),
        layout.spans.contiguous(),
        layout.positions.contiguous(),
        heads,
        size,
        length,
        size**-0.5,
        1 / layout.step,
        layout.slack,
    )
