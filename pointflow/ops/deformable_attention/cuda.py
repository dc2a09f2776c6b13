"""Deformable attention on a GPU. A program holds whole heads of a few (image, query, head) rows."""

from itertools import accumulate
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointflow.ops.cuda.host import launch, upload
from pointflow.ops.cuda.rows import BLOCK, block, cells, load_rows, scatter_add


class Samples(NamedTuple):
    pixels: Any  # not `values`, which a Triton tuple already has
    locations: Any
    weights: Any
    maps: Any  # (L, 3): height, width and first pixel
    heads: Any
    size: Any
    levels: Any
    points: Any


def attend(
    values: Tensor, locations: Tensor, weights: Tensor, shapes: list[tuple[int, int]]
) -> Tensor:
    """(B, S, M, D) -> (B, Q, M * D)."""
    sums = values.new_empty((*weights.shape[:3], values.shape[3]))
    _launch(_gather, values, locations, weights, shapes, sums)
    return sums.flatten(2)


def attend_backward(
    gradient: Tensor,
    values: Tensor,
    locations: Tensor,
    weights: Tensor,
    shapes: list[tuple[int, int]],
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of values, locations and weights."""
    to_locations, to_weights = torch.empty_like(locations), torch.empty_like(weights)
    pulls = gradient.view(-1, values.shape[3])
    given = values, locations, weights, shapes, pulls, to_locations, to_weights
    if torch.are_deterministic_algorithms_enabled():
        shares = weights.new_empty((len(pulls), 4 * weights.shape[3:].numel()))
        corners = torch.empty_like(shares, dtype=torch.int64)
        _launch(_differentiate, *given, None, corners, shares)
        to_values = scatter_add(pulls, corners, values.shape[:3].numel(), shares)
    else:
        to_values = weights.new_zeros(values.shape)
        _launch(_differentiate, *given, to_values, None, None)
    return to_values.view(values.shape).to(values.dtype), to_locations, to_weights


def _launch(
    kernel: Any,
    values: Tensor,
    locations: Tensor,
    weights: Tensor,
    shapes: list[tuple[int, int]],
    *tensors: Tensor | None,
) -> None:
    (batch, area, heads, size), (_, queries, _, levels, points) = values.shape, weights.shape
    starts = accumulate((height * width for height, width in shapes[:-1]), initial=0)
    maps = [(*shape, start) for shape, start in zip(shapes, starts, strict=True)]
    table = upload(maps, values.device)
    samples = Samples(values, locations, weights, table, heads, size, levels, points)
    rows, width = batch * queries * heads, triton.next_power_of_2(max(size, 4))
    height = max(1, BLOCK // width)
    launch(kernel, triton.cdiv(rows, height), samples, rows, queries, area, *tensors, height, width)


@triton.jit
def _origin(samples: tl.tuple, row: tl.tensor, queries: tl.tensor, area: tl.tensor) -> tl.tensor:
    """Where each row's head has its first pixel, among the B * S * M rows of the values."""
    return row // samples.heads // queries * area * samples.heads + row % samples.heads


@triton.jit
def _around(position: tl.tensor, side: tl.tensor) -> tl.tuple:
    """The pixel before a position along one axis, and the share of the pixel after it."""
    place = position * side - 0.5
    place = tl.where((place > -2) & (place < side), place, -2.0)  # NaN is outside too
    low = tl.floor(place)
    return low.to(tl.int32), place - low


@triton.jit
def _locate(samples: tl.tuple, row: tl.tensor, present: tl.tensor, sample: tl.tensor) -> tl.tuple:
    """A sample's place in the weights, its weight, its map, and `_around` for x and y."""
    entry = row * samples.levels * samples.points + sample
    level = samples.maps + 3 * (sample // samples.points)
    height, width = tl.load(level).to(tl.int32), tl.load(level + 1).to(tl.int32)
    x = _around(tl.load(samples.locations + 2 * entry, present, other=-1.0), width)
    y = _around(tl.load(samples.locations + 2 * entry + 1, present, other=-1.0), height)
    weight = tl.load(samples.weights + entry, present, other=0.0)
    return entry, weight, (height, width, tl.load(level + 2)), x, y


@triton.jit
def _corner(level: tl.tuple, x: tl.tuple, y: tl.tuple, CORNER: tl.constexpr) -> tl.tuple:
    """One of a sample's four pixels, whether it is in the map, and its shares along x and y."""
    height, width, start = level
    across, down = x[0] + CORNER % 2, y[0] + CORNER // 2
    inside = (across >= 0) & (across < width) & (down >= 0) & (down < height)
    x_share = x[1] if CORNER % 2 == 1 else 1 - x[1]
    y_share = y[1] if CORNER // 2 == 1 else 1 - y[1]
    return start + down * width + across, inside, x_share, y_share


@triton.jit(do_not_specialize=["rows", "queries", "area"])
def _gather(
    samples: tl.tuple,
    rows: tl.int64,
    queries: tl.int64,
    area: tl.int64,
    sums: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    row, column = block(HEIGHT), tl.arange(0, WIDTH)
    origin = _origin(samples, row, queries, area)
    total = tl.full((HEIGHT, WIDTH), 0, tl.float32)
    for sample in range(samples.levels * samples.points):
        _, weight, level, x, y = _locate(samples, row, row < rows, sample)
        for corner in tl.static_range(4):
            pixel, inside, x_share, y_share = _corner(level, x, y, corner)
            source = origin + pixel * samples.heads
            found = load_rows(samples.pixels, source, inside, column, samples.size)
            total += (weight * x_share * y_share)[:, None] * found.to(tl.float32)
    pointers, mask = cells(sums, row, row < rows, column, samples.size)
    tl.store(pointers, total.to(sums.dtype.element_ty), mask)


@triton.jit(do_not_specialize=["rows", "queries", "area"])
def _differentiate(
    samples: tl.tuple,
    rows: tl.int64,
    queries: tl.int64,
    area: tl.int64,
    pulls: tl.tensor,
    to_locations: tl.tensor,
    to_weights: tl.tensor,
    to_values: tl.tensor,
    corners: tl.tensor,
    shares: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Adds to `to_values` atomically or, without it, lists the terms in `corners` and `shares`."""
    row, column = block(HEIGHT), tl.arange(0, WIDTH)
    origin, present = _origin(samples, row, queries, area), row < rows
    pull = load_rows(pulls, row, present, column, samples.size).to(tl.float32)
    for sample in range(samples.levels * samples.points):
        entry, weight, level, x, y = _locate(samples, row, present, sample)
        to_weight = tl.full((HEIGHT,), 0, tl.float32)
        to_x, to_y = to_weight, to_weight
        for corner in tl.static_range(4):
            pixel, inside, x_share, y_share = _corner(level, x, y, corner)
            source, share = origin + pixel * samples.heads, weight * x_share * y_share
            found = load_rows(samples.pixels, source, inside, column, samples.size)
            dot = tl.sum(pull * found.to(tl.float32), 1)
            to_weight += dot * x_share * y_share
            to_x += dot * y_share * (corner % 2 * 2 - 1)
            to_y += dot * x_share * (corner // 2 * 2 - 1)
            if to_values is None:
                tl.store(corners + 4 * entry + corner, tl.where(inside, source, -1), present)
                tl.store(shares + 4 * entry + corner, share, present)
            else:
                pointers, mask = cells(to_values, source, inside, column, samples.size)
                tl.atomic_add(pointers, share[:, None] * pull, mask, sem="relaxed")
        tl.store(to_weights + entry, to_weight, present)
        tl.store(to_locations + 2 * entry, to_x * weight * level[1], present)
        tl.store(to_locations + 2 * entry + 1, to_y * weight * level[0], present)
