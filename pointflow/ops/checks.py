"""Argument checks. The CPU kernels do not check bounds, so they rely on these."""

import operator
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

# Beyond this, a squared distance could overflow float32.
MAX_COORDINATE = 1e18
# The kernels hold an index in 32 bits.
MAX_POINTS = 2**31 - 1

# What messages call a pair of arguments.
POINTS = ("points", "offsets")
QUERIES = ("queries", "query_offsets")


def integer(name: str, value: Any, minimum: int) -> int:
    """`value` as an int, if it is a whole number of at least `minimum`."""
    try:
        whole = value if isinstance(value, int) else operator.index(value)
    except TypeError:
        raise ValueError(f"{name} must be an integer, not {value!r}.") from None
    if whole < minimum:
        raise ValueError(f"{name} must be at least {minimum}, not {whole}.")
    if whole > MAX_POINTS:
        raise ValueError(f"{name} must be at most {MAX_POINTS}, not {whole}.")
    return whole


def number(name: str, value: Any) -> float:
    """`value` as a float, if it is a number."""
    try:
        return float(value)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a number, not {value!r}.") from None


def tensor(name: str, value: Any, *dimensions: str) -> None:
    """Checks that `value` is a tensor with as many dimensions as are named."""
    if isinstance(value, Tensor) and value.dim() == len(dimensions):
        return
    found = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
    raise ValueError(f"{name} must be a tensor of shape ({', '.join(dimensions)}), not {found}.")


def same_device(**tensors: Tensor) -> None:
    """Checks that the tensors, given by name, are on one device."""
    if len({value.device for value in tensors.values()}) > 1:
        found = ", ".join(f"{name} on {value.device}" for name, value in tensors.items())
        raise ValueError(f"The tensors must be on one device, but found {found}.")


def index_layout(indices: Tensor) -> None:
    """Checks that `indices` is an (M, k) tensor of int64."""
    tensor("indices", indices, "M", "k")
    if indices.dtype != torch.int64:
        raise ValueError(f"indices must be int64, not {indices.dtype}.")


def index_range(indices: Tensor, rows: int) -> None:
    """Checks that each index is padding or one of the `rows`."""
    within("indices", indices, -1, rows - 1)


def within(name: str, indices: Tensor, first: int, last: int) -> None:
    """Checks that each index is from `first` to `last`."""
    # On another device, reading the indices would stall it.
    if indices.is_cpu and indices.numel():
        low, high = indices.numpy().min(), indices.numpy().max()
        if low < first or high > last:
            raise ValueError(f"{name} must be from {first} to {last}, but span {low} to {high}.")


def layout(points: Tensor, offsets: Tensor | None, names: tuple[str, str]) -> None:
    """Checks the shapes of packed clouds. It reads no values, so torch.compile can trace it."""
    tensor(names[0], points, "N", "3")
    if points.shape[1] != 3:
        raise ValueError(f"{names[0]} must have shape (N, 3), not {tuple(points.shape)}.")
    offset_layout(names[1], offsets)


def offset_layout(name: str, offsets: Tensor | None) -> None:
    """Checks that `offsets`, if given, is a vector of int64 on the CPU."""
    if offsets is not None:
        tensor(name, offsets, "B + 1")
        if offsets.dtype != torch.int64 or not offsets.is_cpu:
            found = f"{offsets.dtype} on {offsets.device}"
            raise ValueError(f"{name} must be int64 and on the CPU, not {found}.")


def clouds(points: Tensor, offsets: Tensor | None, names: tuple[str, str]) -> list[int]:
    """Checks the contents of packed clouds, and returns their offsets as a list."""
    layout(points, offsets, names)
    _coordinates(names[0], points)
    return bounds_of(points.shape[0], offsets, names)


def bounds_of(total: int, offsets: Tensor | None, names: tuple[str, str]) -> list[int]:
    """Checks that `offsets` cuts `total` rows into clouds, and returns it as a list."""
    bounds = [0, total] if offsets is None else offsets.tolist()
    if bounds[:1] != [0]:
        raise ValueError(f"{names[1]} must start at 0, but starts with {bounds[:1]}.")
    for start, stop in pairwise(bounds):
        if stop < start:
            raise ValueError(f"{names[1]} must not decrease, but {stop} follows {start}.")
    if bounds[-1] != total:
        raise ValueError(
            f"{names[1]} must end at {total}, the number of {names[0]}, not at {bounds[-1]}."
        )
    return bounds


def paired_clouds(
    points: Tensor, queries: Tensor, offsets: Tensor | None, query_offsets: Tensor | None
) -> tuple[list[int], list[int]]:
    """Checks points and their queries, and returns both offsets as lists."""
    bounds = clouds(points, offsets, POINTS)
    if queries is points and query_offsets is offsets:
        return bounds, bounds
    query_bounds = clouds(queries, query_offsets, QUERIES)
    as_many_clouds(bounds, query_bounds, QUERIES[1])
    return bounds, query_bounds


def as_many_clouds(bounds: list[int], other: list[int], other_name: str) -> None:
    if len(bounds) != len(other):
        raise ValueError(
            f"offsets and {other_name} must describe the same number of clouds, "
            f"not {len(bounds) - 1} and {len(other) - 1}."
        )


def float32(name: str, value: Tensor) -> None:
    if value.dtype != torch.float32:
        raise ValueError(f"{name} must be float32, not {value.dtype}.")


def _coordinates(name: str, points: Tensor) -> None:
    float32(name, points)
    if points.shape[0] > MAX_POINTS:
        raise ValueError(f"{name} has {points.shape[0]} rows, and the limit is {MAX_POINTS}.")
    # On another device, reading the values would stall it.
    if not points.is_cpu or points.shape[0] == 0:
        return
    values = points.numpy(force=True)
    if not -MAX_COORDINATE <= values.min() <= values.max() <= MAX_COORDINATE:
        row = int((points.abs() <= MAX_COORDINATE).all(dim=1).byte().argmin())
        raise ValueError(
            f"{name} must be finite and within {MAX_COORDINATE:g} of the origin, "
            f"but row {row} is {points[row].tolist()}."
        )
