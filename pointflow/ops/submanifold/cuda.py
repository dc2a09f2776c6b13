"""Submanifold convolution on a GPU: matrix products that gather their own rows, with no atomics."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pointflow.ops.cuda.host import launch
from pointflow.ops.cuda.rows import cells, load_indices, load_rows
from pointflow.ops.submanifold.reference import find

__all__ = ["convolve", "correlate", "find"]

# Voxels in a tile, and the most input and output channels in a block.
HEIGHT, DEEPEST, WIDEST = 64, 32, 64
# Enough to fill a GPU. More would only leave more partial sums to add up.
PROGRAMS = 1024


def convolve(features: Tensor, weight: Tensor, neighbours: Tensor) -> Tensor:
    """(N, C_in) and (steps, C_in, C_out) -> (N, C_out)."""
    steps, inputs, outputs = weight.shape
    sums, constants = features.new_empty((len(features), outputs)), _constants(inputs, outputs)
    programs = triton.cdiv(len(sums), HEIGHT) * triton.cdiv(outputs, constants["WIDTH"])
    tensors = (each.contiguous() for each in (features, weight, neighbours))
    launch(_convolve, programs, sums, *tensors, len(sums), steps, inputs, outputs, **constants)
    return sums


def correlate(features: Tensor, gradient: Tensor, neighbours: Tensor) -> Tensor:
    """(N, C_in) and (N, C_out) -> the weight's gradient."""
    (steps, count), inputs, outputs = neighbours.shape, features.shape[1], gradient.shape[1]
    constants = _constants(inputs, outputs)
    blocks = triton.cdiv(inputs, constants["DEPTH"]) * triton.cdiv(outputs, constants["WIDTH"])
    parts = min(triton.cdiv(count, HEIGHT), triton.cdiv(PROGRAMS, steps * blocks))
    sums = features.new_empty((steps, parts, inputs, outputs), dtype=torch.float32)
    tensors = (each.contiguous() for each in (features, gradient, neighbours))
    sizes = count, parts, inputs, outputs
    launch(_correlate, steps * parts * blocks, sums, *tensors, *sizes, **constants)
    return sums.sum(dim=1)


def _constants(inputs: int, outputs: int) -> dict[str, Any]:
    """`tl.dot` takes no fewer than 16 columns."""
    return {
        "HEIGHT": HEIGHT,
        "DEPTH": min(triton.next_power_of_2(max(inputs, 16)), DEEPEST),
        "WIDTH": min(triton.next_power_of_2(max(outputs, 16)), WIDEST),
        "PRECISION": "tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "ieee",
    }


@triton.jit
def _columns(program: tl.tensor, channels: tl.tensor, WIDTH: tl.constexpr) -> tl.tuple:
    """Takes a block of columns out of a program's number, and returns the rest of that too."""
    blocks = tl.cdiv(channels, WIDTH)
    return program % blocks * WIDTH + tl.arange(0, WIDTH), program // blocks


@triton.jit(do_not_specialize=["count", "steps"])
def _convolve(
    sums: tl.tensor,
    features: tl.tensor,
    weight: tl.tensor,
    neighbours: tl.tensor,
    count: tl.int64,
    steps: tl.int64,
    inputs: tl.tensor,
    outputs: tl.tensor,
    HEIGHT: tl.constexpr,
    DEPTH: tl.constexpr,
    WIDTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    column, tile = _columns(tl.program_id(0).to(tl.int64), outputs, WIDTH)
    centre = tile * HEIGHT + tl.arange(0, HEIGHT)
    total = tl.full((HEIGHT, WIDTH), 0, tl.float32)
    for step in range(steps):
        other, found = load_indices(neighbours + step * count + centre, centre < count, count)
        if tl.max(other, 0) >= 0:  # a flat surface leaves most steps empty
            for first in range(0, inputs, DEPTH):
                inner = first + tl.arange(0, DEPTH)
                rows = load_rows(features, other.to(tl.int64), found, inner, inputs)
                matrix = load_rows(weight, step * inputs + inner, inner < inputs, column, outputs)
                total = tl.dot(rows, matrix, total, PRECISION)
    pointers, mask = cells(sums, centre, centre < count, column, outputs)
    tl.store(pointers, total, mask)


@triton.jit(do_not_specialize=["count", "parts"])
def _correlate(
    sums: tl.tensor,
    features: tl.tensor,
    gradient: tl.tensor,
    neighbours: tl.tensor,
    count: tl.int64,
    parts: tl.int64,
    inputs: tl.tensor,
    outputs: tl.tensor,
    HEIGHT: tl.constexpr,
    DEPTH: tl.constexpr,
    WIDTH: tl.constexpr,
    PRECISION: tl.constexpr,
) -> None:
    """A program sums one block of one step's weight, over every `parts`-th tile."""
    column, rest = _columns(tl.program_id(0).to(tl.int64), outputs, WIDTH)
    inner, share = _columns(rest, inputs, DEPTH)
    step, part = share // parts, share % parts
    total = tl.full((DEPTH, WIDTH), 0, tl.float32)
    for first in range(part * HEIGHT, count, parts * HEIGHT):
        centre = first + tl.arange(0, HEIGHT)
        other, found = load_indices(neighbours + step * count + centre, centre < count, count)
        rows = load_rows(features, other.to(tl.int64), found, inner, inputs)
        pulls = load_rows(gradient, centre, found, column, outputs)
        total = tl.dot(tl.trans(rows), pulls, total, PRECISION)
    pointers, mask = cells(sums, share * inputs + inner, inner < inputs, column, outputs)
    tl.store(pointers, total, mask)
