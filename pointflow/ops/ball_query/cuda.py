"""Ball query on a GPU: a scan in storage order, or for large clouds a search ranked by index."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointflow.ops.cuda.geometry import EXACT, load_points, squared_length
from pointflow.ops.cuda.host import largest, launch
from pointflow.ops.cuda.queries import own_share, share_out
from pointflow.ops.cuda.search import MOST_KEYS, search

# Points in a cloud. A scan keeps no shortlist and stops when its balls are full, so it goes far.
SCANNED_UP_TO = 8192
# Queries of one program, and the points that they measure in one step.
QUERIES = 4
STEP = 128


def ball_query(
    points: Tensor,
    queries: Tensor,
    offsets: list[int],
    query_offsets: list[int],
    k: int,
    limit: float,
) -> Tensor:
    """The first k points whose squared distance is below `limit`."""
    indices = points.new_empty((len(queries), k), dtype=torch.int64)
    if largest(offsets) > SCANNED_UP_TO and k <= MOST_KEYS:
        search(points, queries, offsets, query_offsets, limit, indices, None, prune=True)
        return indices
    table, programs = share_out(offsets, query_offsets, QUERIES, points.device)
    tensors = (indices.fill_(-1), points.contiguous(), queries.contiguous(), table)
    clouds = len(offsets) - 1
    launch(_scan, programs, *tensors, clouds, k, limit, QUERIES, STEP, num_warps=1, **EXACT)
    return indices


@triton.jit(do_not_specialize=["points", "queries", "clouds", "k"])
def _scan(
    indices: tl.tensor,
    points: tl.tensor,
    queries: tl.tensor,
    table: tl.tensor,
    clouds: tl.int32,
    k: tl.int32,
    limit: tl.float32,
    QUERIES: tl.constexpr,
    STEP: tl.constexpr,
) -> None:
    first, stop, first_query, query_stop = own_share(table, clouds, QUERIES)
    query_row = first_query + tl.arange(0, QUERIES)
    active = query_row < query_stop
    qx, qy, qz = load_points(queries, query_row[:, None], active[:, None])
    found = tl.where(active, 0, k)
    while (first < stop) & (tl.min(found, 0) < k):
        row = first + tl.arange(0, STEP)[None, :]
        x, y, z = load_points(points, row, row < stop)
        inside = (squared_length(qx - x, qy - y, qz - z) < limit) & (row < stop)
        column = found[:, None] + tl.cumsum(inside.to(tl.int32), 1) - 1
        tl.store(indices + query_row[:, None] * k + column, row, inside & (column < k))
        found = tl.minimum(found + tl.sum(inside.to(tl.int32), 1), k)
        first += STEP
