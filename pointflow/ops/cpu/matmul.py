"""A matrix product for use inside a kernel, on operands that are already in the cache."""

from typing import Any

import numpy as np
from numba.core.registry import cpu_target

from pointflow.ops.cpu.compiler import inline, kernel, routine
from pointflow.ops.cpu.lanes import WIDTH, aligned, element, fma, loader, store, zeros_like

BLOCK_ROWS = 4
# A block of sums must fit in the registers, and only AVX-512 has room for a wide one.
_ROOMY = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]


def _panel(width: int) -> Any:
    """Makes the function that computes `width` columns of the product."""
    load = loader(width)

    def panel(
        out: np.ndarray,
        a: np.ndarray,
        b: np.ndarray,
        rows: int,
        depth: int,
        column: int,
        transposed: bool,
        add: bool,
    ) -> None:
        down, across = (1, a.shape[1]) if transposed else (a.shape[1], 1)
        for row in range(0, rows, BLOCK_ROWS):
            first = second = third = fourth = zeros_like(load(out, (row, column)))
            for step in range(depth):
                factor, at = load(b, (step, column)), row * down + step * across
                first = fma(factor, element(a, at), first)
                second = fma(factor, element(a, at + down), second)
                third = fma(factor, element(a, at + 2 * down), third)
                fourth = fma(factor, element(a, at + 3 * down), fourth)
            if add:
                first += load(out, (row, column))
                second += load(out, (row + 1, column))
                third += load(out, (row + 2, column))
                fourth += load(out, (row + 3, column))
            store(out, (row, column), first)
            store(out, (row + 1, column), second)
            store(out, (row + 2, column), third)
            store(out, (row + 3, column), fourth)

    return inline(panel)


_single, _double, _quadruple = (_panel(vectors * WIDTH) for vectors in (1, 2, 4))


@routine
def matmul(
    out: np.ndarray,
    a: np.ndarray,
    b: np.ndarray,
    rows: int,
    depth: int,
    transposed: bool,
    add: bool,
) -> None:
    """Sets `out[:rows]` to `a[:rows, :depth] @ b[:depth]`, or adds that. `a` may be `transposed`.

    `rows` is rounded up to whole blocks, for which `out` and `a` need room. Rows of `out` and `b`
    are whole vectors, of which the last is spare.
    """
    column, columns = 0, out.shape[1] - WIDTH
    while column < columns:
        if _ROOMY and column + 4 * WIDTH <= columns:
            _quadruple(out, a, b, rows, depth, column, transposed, add)
            column += 4 * WIDTH
        elif _ROOMY and column + 2 * WIDTH <= columns:
            _double(out, a, b, rows, depth, column, transposed, add)
            column += 2 * WIDTH
        else:
            _single(out, a, b, rows, depth, column, transposed, add)
            column += WIDTH


@kernel
def zeros(rows: int, columns: int) -> np.ndarray:
    """In whole vectors both ways. `matmul` needs a spare vector in each row of its result."""
    rows, vectors = rows + -rows % WIDTH, -(-columns // WIDTH)
    block = aligned(rows * vectors, np.float32).reshape(rows, vectors * WIDTH)
    block[:] = 0
    return block
