"""Shares out queries among programs, in blocks that never span two clouds."""

from itertools import accumulate, pairwise

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointflow.ops.cuda.geometry import owner
from pointflow.ops.cuda.host import upload


def share_out(
    offsets: list[int], query_offsets: list[int], size: int, device: torch.device
) -> tuple[Tensor, int]:
    """A (3, B + 1) table of the offsets of blocks, points and queries, and the number of blocks."""
    blocks = [0, *accumulate(-((start - stop) // size) for start, stop in pairwise(query_offsets))]
    return upload([blocks, offsets, query_offsets], device), blocks[-1]


@triton.jit
def own_share(table: tl.tensor, clouds: tl.tensor, SIZE: tl.constexpr) -> tl.tuple:
    """The start and stop of this program's points, then its first query and its cloud's stop."""
    program = tl.program_id(0)
    blocks = table + owner(table, clouds, program)
    offsets = blocks + clouds + 1
    query_offsets = offsets + clouds + 1
    first = tl.load(query_offsets) + (program - tl.load(blocks)) * SIZE
    return tl.load(offsets), tl.load(offsets + 1), first, tl.load(query_offsets + 1)
