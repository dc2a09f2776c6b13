"""Keeps the splits apart, in the same way on every machine and for every seed."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import compress

import numpy as np

from pointflow.data.shards import Row, Shards

SPLITS = ("train", "validation", "test", "unlabelled")

_AREAS = 16
_TILE_SAMPLE = 64


def lot(name: str, purpose: str) -> bytes:
    """A key that sorts names into a random order, and another for each purpose."""
    return hashlib.sha256(f"{purpose}/{name}".encode()).digest()


def hold_out(
    names: Sequence[str], classes: Iterable[Hashable], fraction: float, purpose: str
) -> np.ndarray:
    """A mask of the held-out samples: at least one of each class, but never its last.

    Samples are ranked by a hash of their name, so adding files moves few of the others, and a
    smaller fraction holds out a subset of a larger one.
    """
    members = defaultdict(list)
    for index, label in enumerate(classes):
        members[label].append(index)
    held = np.zeros(len(names), bool)
    for indices in members.values() if fraction else ():
        indices.sort(key=lambda index: lot(names[index], purpose))
        count = min(max(1, round(fraction * len(indices))), len(indices) - 1)
        held[indices[:count]] = True
    return held


def hold_out_groups(
    groups: Sequence[str], occupied: Sequence[bool], fraction: float, purpose: str
) -> np.ndarray:
    """A mask of whole groups. It holds some `occupied` sample, or else nothing: AP needs a box."""
    names, with_objects = sorted(set(groups)), set(compress(groups, occupied))
    mask = hold_out(names, [name in with_objects for name in names], fraction, purpose)
    held = set(compress(names, mask))
    scorable = not held.isdisjoint(with_objects)
    return np.array([scorable and group in held for group in groups], bool)


def hold_out_areas(name: str, tiles: int, fraction: float, purpose: str) -> np.ndarray:
    """A mask over a scan's run of tiles, which holds out some of 16 or so compact areas."""
    # Runs of a power of two are whole branches of the k-d tree, even once other areas are gone.
    area = np.arange(tiles) // 2 ** round(math.log2(max(tiles / _AREAS, 1)))
    names = [f"{name}/{number}" for number in np.unique(area)]
    return hold_out(names, [name] * len(names), fraction, purpose)[area]


def leaked(shards: Shards) -> dict[str, str]:
    """The test samples that are exact copies of a training sample, and their originals' names."""
    training, test = (map(shards.__getitem__, shards.rows(split)) for split in ("train", "test"))
    originals = {_content(row): row["name"] for row in training}
    return {row["name"]: originals[key] for row in test if (key := _content(row)) in originals}


def _content(row: Row) -> bytes:
    if "boxes" in row:  # A copy may have another id, or other boxes.
        row = {key: row[key] for key in ("image", "depth", "xyz") if key in row} or row
    # A tile's origin, bounds and first points identify it, which spares reading the rest.
    length = _TILE_SAMPLE if "origin" in row else None
    values = (np.atleast_1d(row[key]) for key in row if key not in ("name", "split", "group"))
    return hashlib.sha256(b"".join(value[:length].tobytes() for value in values)).digest()
