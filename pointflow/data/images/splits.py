"""Carves a split from images."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from pointflow.data.splits import hold_out


def hold_out_images(
    groups: Sequence[str], occupied: Sequence[bool], fraction: float, purpose: str
) -> np.ndarray:
    """A mask of whole groups. It holds some `occupied` image, or else nothing: AP needs a box."""
    names, with_objects = sorted(set(groups)), set(compress(groups, occupied))
    mask = hold_out(names, [name in with_objects for name in names], fraction, purpose)
    held = set(compress(names, mask))
    scorable = not held.isdisjoint(with_objects)
    return np.array([scorable and group in held for group in groups], bool)
