"""What the passes do to a tile of rows, each step beside its gradient."""

import numpy as np

from pointflow.ops.cpu.compiler import routine
from pointflow.ops.cpu.lanes import WIDTH, fma, load, read, spread, store, where, write
from pointflow.ops.cpu.matmul import matmul
from pointflow.ops.fused.cpu.tiles import ZERO, Tile, add, columns, places


@routine
def activate(out: np.ndarray, x: np.ndarray, size: int, norm: np.ndarray) -> None:
    """BatchNorm and ReLU."""
    for column in columns(x):
        centre, scale = load(norm, (0, column)), load(norm, (1, column))
        shift = load(norm, (2, column))
        for place in range(size):
            value = fma(load(x, (place, column)) - centre, scale, shift)
            store(out, (place, column), where(value < ZERO, ZERO, value))  # a NaN stays one


@routine
def activate_backward(
    gradient: np.ndarray,
    x: np.ndarray,
    activated: np.ndarray,
    size: int,
    norm: np.ndarray,
    norm_sums: np.ndarray,
    part: int,
) -> None:
    """Turns the gradient of `activated` into that of x, and adds to `rows.norm_gradient`'s sums."""
    for column in columns(x):
        centre, scale = load(norm, (0, column)), load(norm, (1, column))
        plain = weighted = spread(ZERO)
        for place in range(size):
            at = (place, column)
            passed = where(load(activated, at) <= ZERO, ZERO, load(gradient, at))
            plain, weighted = plain + passed, fma(passed, load(x, at) - centre, weighted)
            store(gradient, at, passed * scale)
        add(norm_sums, (part, 0, column), plain)
        add(norm_sums, (part, 1, column), weighted)


@routine
def linear_backward(
    input_gradient: np.ndarray,
    weight_gradient: np.ndarray,
    gradient: np.ndarray,
    inputs: np.ndarray,
    size: int,
    weight: np.ndarray,
) -> None:
    """Sets the gradient of the inputs, and adds to that of the (G, C) weight."""
    matmul(input_gradient, gradient, weight, size, len(weight), False, False)
    matmul(weight_gradient, gradient, inputs, len(weight), size, True, True)


@routine
def measure(moments: np.ndarray, part: int, x: np.ndarray, tile: Tile, size: int) -> None:
    """Merges the tile into a part's count, mean and summed squared deviation."""
    count = ZERO
    for place in range(size):
        count += tile.counts[place]
    for column in columns(x) if size else range(0):
        # Measured from one of the rows, so that few digits cancel.
        origin, added, squares = load(x, (0, column)), spread(ZERO), spread(ZERO)
        for place in range(size):
            step = load(x, (place, column)) - origin
            counted = step * tile.counts[place]
            added, squares = added + counted, fma(counted, step, squares)
        mean, deviation = origin + added / count, squares - added * added / count
        earlier = load(moments, (part, 0, column))
        step, share = mean - load(moments, (part, 1, column)), count / (earlier + count)
        add(moments, (part, 0, column), spread(count))
        add(moments, (part, 1, column), step * share)
        add(moments, (part, 2, column), deviation + step * step * earlier * share)


@routine
def measure_backward(x: np.ndarray, tile: Tile, size: int, pull: np.ndarray) -> None:
    """Replaces x with the gradient that it gets through its moments."""
    for column in columns(x):
        constant, slope = load(pull, (0, column)), load(pull, (1, column))
        mean = load(pull, (2, column))
        for place in range(size):
            pulled = fma(load(x, (place, column)) - mean, slope, constant)
            store(x, (place, column), pulled * tile.counts[place])


@routine
def maximise(
    maxima: np.ndarray, winners: np.ndarray, x: np.ndarray, tile: Tile, groups: range
) -> None:
    """A winner is counted from its group's first place, and is -1 in an empty group."""
    for group in groups:
        own = places(tile, groups, group)
        for column in range(0, maxima.shape[1], WIDTH):
            best, winner = spread(ZERO), spread(np.int32(-1))
            if len(own):
                best, winner = load(x, (own.start, column)), spread(np.int32(0))
            for rank in range(1, len(own)):
                value = load(x, (own.start + rank, column))
                best, winner = where(best < value, value, best), where(best < value, rank, winner)
                best = where(value <= value, best, value)  # a NaN beats every number
            write(maxima, group, column, best)
            write(winners, group, column, winner)


@routine
def maximise_backward(
    out: np.ndarray, gradient: np.ndarray, winners: np.ndarray, tile: Tile, groups: range
) -> None:
    """Adds the gradient of the maxima to their winners' rows."""
    for group in groups:
        own = places(tile, groups, group)
        for column in columns(out):
            prize, winner = read(gradient, group, column), read(winners, group, column)
            for rank in range(len(own)):
                add(out, (own.start + rank, column), where(winner == rank, prize, ZERO))
