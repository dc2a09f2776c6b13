"""Window attention on a CPU: lays tensors out for the kernels, and shares out the work.

A vector holds 16 channels of one head, and a pair adds up its tables' rows directly. Multiplying
every point by every row first would pay only with hundreds of keys for each query.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from pointflow.ops.cpu import threads
from pointflow.ops.cpu.lanes import WIDTH
from pointflow.ops.window_attention.cpu.backward import Flow, backward
from pointflow.ops.window_attention.cpu.forward import forward
from pointflow.ops.window_attention.cpu.pairs import Problem
from pointflow.ops.window_attention.layout import Layout
from pointflow.ops.window_attention.windows import DENSE, SPARSE

# Pairs listed at once, unless one query has more.
ROOM = 4096
# Queries, times heads, that make it worth waking a thread.
JOB = 2048


def attend(qkv: Tensor, tables: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    count, _, heads, size = qkv.shape
    problem = _problem(qkv, tables, layout, _most_keys(layout))
    attended = qkv.new_empty((count, heads, problem.pieces * WIDTH), dtype=torch.float32)
    log_sums = attended.new_empty((count, heads))
    threads.run(forward, count, JOB // heads, problem, _flat(attended), log_sums.numpy())
    return attended[..., :size].to(qkv.dtype).contiguous(), log_sums


def attend_backward(
    gradient: Tensor,
    attended: Tensor,
    log_sums: Tensor,
    qkv: Tensor,
    tables: Tensor,
    layout: Layout,
) -> tuple[Tensor, Tensor]:
    count, _, heads, size = qkv.shape
    keys = _most_keys(layout)
    problem = _problem(qkv, tables, layout, keys)
    bounds, reaches = _parts(layout, keys, min(torch.get_num_threads(), 1 + count * heads // JOB))
    firsts = np.cumsum([count, *(stop - start for start, stop in reaches)])
    to_qkv = log_sums.new_zeros((firsts[-1], 3, heads, problem.pieces * WIDTH))
    to_tables = log_sums.new_zeros((len(reaches), len(problem.tables)))
    flow = Flow(
        _flat(gradient),
        _flat(attended),
        log_sums.contiguous().numpy(),
        _flat(to_qkv),
        to_tables.numpy(),
        bounds,
        firsts[:-1] - np.array([start for start, _ in reaches], np.int64),
    )
    threads.run(backward, len(reaches), 1, problem, flow)

    for (start, stop), first in zip(reaches, firsts, strict=False):
        to_qkv[layout.members[start:stop]] += to_qkv[first : first + stop - start]
    to_tables = to_tables.sum(dim=0).view(heads, problem.pieces, 3, problem.length, 3, WIDTH)
    return to_qkv[:count, ..., :size], to_tables.permute(4, 2, 3, 0, 1, 5).flatten(4)[..., :size]


def _most_keys(layout: Layout) -> np.ndarray:
    """(N,) each point's keys, with those that are both dense and sparse counted twice."""
    sizes = (layout.spans.numpy()[..., 1] - layout.spans.numpy()[..., 0]).clip(0)
    return sizes[:, DENSE] + sizes[:, SPARSE]


def _parts(
    layout: Layout, keys: np.ndarray, parts: int
) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """Bounds of equally laborious runs of windows, and the span of each run's sparse keys."""
    spans, queries = layout.spans.numpy(), layout.members.numpy()[: len(keys)]
    if not len(queries):
        return np.zeros(1, np.int64), []
    work = keys[queries].cumsum()
    cuts = queries[work.searchsorted(np.arange(1, parts) * work[-1] // parts)]
    bounds = np.unique([0, *spans[cuts, DENSE, 0], len(queries)])
    starts = np.minimum.reduceat(spans[:, SPARSE, 0][queries], bounds[:-1])
    stops = np.maximum.reduceat(spans[:, SPARSE, 1][queries], bounds[:-1])
    return bounds, list(zip(starts.tolist(), stops.tolist(), strict=True))


def _problem(qkv: Tensor, tables: Tensor, layout: Layout, keys: np.ndarray) -> Problem:
    length, heads, size = tables.shape[2:]
    by_piece = _padded(tables).unflatten(4, (-1, WIDTH)).permute(3, 4, 1, 2, 0, 5)
    return Problem(
        _flat(qkv),
        _flat(by_piece),
        layout.members.contiguous().numpy(),
        layout.spans.contiguous().numpy(),
        pad(layout.positions, (0, 1)).contiguous().numpy(force=True),
        np.arange(4, dtype=np.float32) * length + length // 2,
        heads,
        by_piece.shape[1],
        length,
        int(keys.max(initial=ROOM)),
        np.float32(size**-0.5),
        np.float32(1 / layout.step),
        np.float32(layout.slack),
    )


def _padded(heads: Tensor) -> Tensor:
    missing = -heads.shape[-1] % WIDTH
    return pad(heads, (0, missing)) if missing else heads


def _flat(heads: Tensor) -> np.ndarray:
    """Shares the tensor's memory if it is contiguous float32 in whole vectors."""
    return _padded(heads.detach().float()).contiguous().view(-1).numpy()
