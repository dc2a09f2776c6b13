"""Each group's maximum, and the slot of the first row that has it. A NaN beats every number."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointflow.ops.cuda.geometry import INFINITY, LAST_INDEX
from pointflow.ops.fused.cuda.tiles import Tile, Tiling, by_group, store_chunks


class Maxima(NamedTuple):
    """(M, chunks, C) each. A chunk that is all padding has -inf, won by LAST_INDEX."""

    best: Tensor
    winners: Tensor


def new_maxima(tiling: Tiling, width: int) -> Maxima:
    shape = tiling.groups, tiling.chunks, width
    return Maxima(tiling.blank(*shape), tiling.blank(*shape, dtype=torch.int32))


def merged_maxima(maxima: Maxima) -> list[Tensor]:
    """The maxima and their winners, (M, C) each."""
    best, winners, nobody = maxima.best[:, 0], maxima.winners[:, 0], LAST_INDEX.value
    if maxima.best.shape[1] > 1:
        best = maxima.best.amax(dim=1)
        winners = maxima.winners.masked_fill(maxima.best < best[:, None], nobody).amin(dim=1)
    return [best.masked_fill(winners == nobody, 0), winners]


@triton.jit
def store_maxima(
    maxima: Maxima, tile: Tile, column: tl.tensor, width: tl.tensor, x: tl.tensor
) -> None:
    real = tl.broadcast_to(tile.real[:, None], x.shape)
    slots = by_group(tl.where(real, tile.slot[:, None], LAST_INDEX), tile)
    x = by_group(tl.where(real, x, -INFINITY), tile)
    # `tl.max` skips a NaN, so it competes as infinity and is put back afterwards.
    ranked = tl.where(x == x, x, INFINITY)
    best = tl.max(ranked, 1)
    winners = tl.min(tl.where(ranked == best[:, None, :], slots, LAST_INDEX), 1)
    store_chunks(maxima.best, tile, column, width, best + tl.sum(tl.where(x == x, 0.0, x), 1))
    store_chunks(maxima.winners, tile, column, width, winners)
