"""Harmless defects that were mended while reading, kept so that the user can be told."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Repair:
    what: str  # worded to stand before a count: "Points left out for a NaN coordinate"
    place: str
    count: int = 1


def summarise(repairs: Iterable[Repair]) -> list[str]:
    """A line for each kind of repair, with its total and its first place."""
    kinds = defaultdict(list)
    for repair in repairs:
        kinds[repair.what].append(repair)
    return [
        f"{what}: {sum(each.count for each in found):,}, "
        f"{'first ' if len(found) > 1 else ''}in {found[0].place}."
        for what, found in kinds.items()
    ]
