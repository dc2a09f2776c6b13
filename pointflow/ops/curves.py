"""Places of voxels along space-filling curves. Plain torch is fast enough on every device."""

from functools import cache
from itertools import product

import torch
from torch import Tensor

from pointflow.ops import checks
from pointflow.ops.cuda.host import upload

CURVES = ("z", "z_trans", "hilbert", "hilbert_trans")
DEEPEST = 16

# Each moves half of a coordinate's bits further from the others, until two lie between any pair.
_SPREADS = ((16, 0x0000FF0000FF), (8, 0x00F00F00F00F), (4, 0x0C30C30C30C3), (2, 0x249249249249))

# How a Hilbert curve passes through a cube: the axes in its own order, each with whether it is
# mirrored, and the last bit of the code so far.
_Pose = tuple[tuple[tuple[int, int], ...], int]


def curve_codes(cells: Tensor, curve: str, depth: int = DEEPEST) -> Tensor:
    """Each cell's place along a curve. Without its last three bits, that is its parent cell's.

    Args:
        cells: (N, 3) int64, from 0 to `2 ** depth - 1`.
        curve: one of `CURVES`. Those that end in `_trans` swap x and y first.
        depth: how often the curve's cube is halved, at most 16.

    Returns:
        (N,) int64 below `8 ** depth`.
    """
    if curve not in CURVES:
        raise ValueError(f"curve must be one of {', '.join(CURVES)}, not {curve!r}.")
    if checks.integer("depth", depth, 0) > DEEPEST:
        raise ValueError(f"depth must be at most {DEEPEST}, not {depth}.")
    check_cells(cells, depth)
    for shift, mask in _SPREADS:
        cells = (cells | cells << shift) & mask
    x, y, z = cells.unbind(1)
    octants = y << 2 | x << 1 | z if curve.endswith("_trans") else x << 2 | y << 1 | z
    return _hilbert(octants, depth) if curve.startswith("hilbert") else octants


def check_cells(cells: Tensor, depth: int = DEEPEST) -> None:
    checks.layout(cells, None, ("cells", ""))
    if cells.dtype != torch.int64:
        raise ValueError(f"cells must be int64, not {cells.dtype}.")
    checks.within("cells", cells, 0, 2**depth - 1)


def _hilbert(octants: Tensor, depth: int) -> Tensor:
    """Goes down from the whole cube, and looks each octant up in the pose of its parent."""
    steps = upload(_steps(), octants.device)
    codes = pose = torch.zeros_like(octants)
    for level in reversed(range(depth)):
        step = steps.index_select(0, pose | octants >> 3 * level & 7)
        codes, pose = codes << 3 | step & 7, step & ~7
    return codes


@cache
def _steps() -> list[int]:
    """At 8 * pose + octant: 8 * the octant's own pose + its rank in the cube (Skilling, 2004)."""
    poses: list[_Pose] = [(((0, 0), (1, 0), (2, 0)), 0)]
    steps = []
    for axes, last in poses:  # which grows as new ones turn up
        for octant in product((0, 1), repeat=3):
            turned, parity, rank = list(axes), last, 0
            for place, (axis, mirrored) in enumerate(axes):
                if bit := octant[axis] ^ mirrored:
                    turned[0] = turned[0][0], 1 - turned[0][1]
                else:
                    turned[0], turned[place] = turned[place], turned[0]
                parity ^= bit
                rank = 2 * rank + parity
            if (pose := (tuple(turned), parity)) not in poses:
                poses.append(pose)
            steps.append(8 * poses.index(pose) + rank)
    return steps
