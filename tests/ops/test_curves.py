import pytest
import torch

from pointflow import ops
from pointflow.ops.curves import CURVES


def cube(depth):
    return torch.cartesian_prod(*[torch.arange(2**depth)] * 3)


def scattered():
    return torch.randint(2**16, (200, 3), generator=torch.Generator().manual_seed(0))


def interleaved(axes):
    return sum((axes[a] >> bit & 1) << 3 * bit + 2 - a for bit in range(16) for a in range(3))


def skilling(axes):
    """His algorithm on whole coordinates, where the operator looks octants up."""
    for bit in reversed(range(16)):
        below = (1 << bit) - 1
        for a in range(3):
            if axes[a] >> bit & 1:
                axes[0] ^= below
            else:
                differing = (axes[0] ^ axes[a]) & below
                axes[0] ^= differing
                axes[a] ^= differing
    gray = interleaved(axes)
    return sum((gray >> bit).bit_count() % 2 << bit for bit in range(48))


def test_hilbert_codes_by_hand():
    visited = cube(1)[ops.curve_codes(cube(1), "hilbert", 1).argsort()].tolist()
    assert " ".join(f"{x}{y}{z}" for x, y, z in visited) == "000 001 011 010 110 111 101 100"
    assert ops.curve_codes(torch.tensor([[1, 2, 3]]), "hilbert", 2).item() == 22
    assert ops.curve_codes(torch.tensor([[5, 3, 6]]), "hilbert", 3).item() == 400


@pytest.mark.parametrize(("curve", "definition"), [("z", interleaved), ("hilbert", skilling)])
def test_codes_follow_their_definition_at_full_depth(curve, definition):
    expected = [definition(cell) for cell in scattered().tolist()]
    assert ops.curve_codes(scattered(), curve).tolist() == expected
    assert ops.curve_codes(scattered()[:, [1, 0, 2]], f"{curve}_trans").tolist() == expected


@pytest.mark.parametrize("depth", [4, 16])
def test_successive_hilbert_cells_share_a_face(depth):
    codes, order = ops.curve_codes(cube(4), "hilbert", depth).sort()
    assert codes.equal(torch.arange(16**3))
    assert (cube(4)[order].diff(dim=0).abs().sum(dim=1) == 1).all()


@pytest.mark.parametrize("curve", CURVES)
def test_dropping_three_bits_gives_the_parent(curve):
    parents = ops.curve_codes(scattered() // 2, curve, 15)
    assert parents.equal(ops.curve_codes(scattered(), curve) // 8)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((cube(2), "z", 1), "cells must be from 0 to 1, but span 0 to 3"),
        ((cube(1).float(), "z"), "cells must be int64"),
        ((cube(1), "peano"), "curve must be one of z, "),
        ((cube(1), "z", 17), "depth must be at most 16"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        ops.curve_codes(*arguments)
