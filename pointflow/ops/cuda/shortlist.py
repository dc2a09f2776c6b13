"""The k best keys of each query so far, unsorted, as a (slots, queries) tensor in registers.

Queries are the last axis because Triton spreads that one over threads. A thread then holds its own
query's keys, and reduces them without talking to the others.
"""

import triton
import triton.language as tl

from pointflow.ops.cuda.geometry import INFINITY, LAST_KEY, pack, unpack


@triton.jit
def rank(
    squared: tl.tensor,
    index: tl.tensor,
    present: tl.tensor,
    limit: tl.tensor,
    BY_INDEX: tl.constexpr,
) -> tl.tensor:
    """The keys of points, lowest best. For a box, a key that none of its points can beat."""
    key = index.to(tl.int64) if BY_INDEX else pack(squared, index)
    return tl.where(present & (squared < limit), key, LAST_KEY)


@triton.jit
def empty(k: tl.tensor, active: tl.tensor, SLOTS: tl.constexpr) -> tl.tensor:
    """Empty slots lose to any point, and differ from each other. Unused ones are never replaced."""
    slot = tl.arange(0, SLOTS).to(tl.int64)[:, None]
    return tl.where((slot < k) & active[None, :], (slot + 1) ^ LAST_KEY, -1)


@triton.jit
def improves(offer: tl.tensor, worst: tl.tensor) -> tl.tensor:
    """Whether any query would take the key that it is offered."""
    return tl.max((offer < worst).to(tl.int32), 0) > 0


@triton.jit
def merge(best: tl.tensor, worst: tl.tensor, keys: tl.tensor) -> tl.tuple:
    """Takes in (points, queries) `keys`. `worst` is the highest of each query's `best`."""
    offer = tl.min(keys, 0)
    while improves(offer, worst):
        best = tl.where(best == worst[None, :], tl.minimum(offer, worst)[None, :], best)
        worst = tl.max(best, 0)
        keys = tl.where(keys == offer[None, :], LAST_KEY, keys)
        offer = tl.min(keys, 0)
    return best, worst


@triton.jit
def store(
    best: tl.tensor,
    indices: tl.tensor,
    distances: tl.tensor,
    row: tl.tensor,
    active: tl.tensor,
    k: tl.tensor,
) -> None:
    """Writes the keys out in order, from the last column to the first."""
    for step in range(k):
        worst = tl.max(best, 0)
        best = tl.where(best == worst[None, :], -1, best)
        squared, index = unpack(worst)
        found = (worst >> 32) != (LAST_KEY >> 32)  # the high half of every empty slot
        cell = row * k + (k - 1 - step)
        tl.store(indices + cell, tl.where(found, index, -1), active)
        if distances is not None:
            tl.store(distances + cell, tl.where(found, tl.sqrt_rn(squared), INFINITY), active)
