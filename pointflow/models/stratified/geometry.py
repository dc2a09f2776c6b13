"""All that follows from the coordinates: each stage's points, sparse keys and windows."""

from typing import NamedTuple

from torch import Tensor

from pointflow import ops
from pointflow.config.stratified import FORMS, StratifiedSettings
from pointflow.models.levels import Level, first_rows

# The authors round an offset to 1e-5 m and subtract 1e-4 m, which moves each bin's edge by this.
SLACK = 1e-4 - 1e-5 / 2


class Grid(NamedTuple):
    """Windows, and the parts of a `RelativeEncoding` that all their blocks share."""

    windows: ops.Windows
    positions: Tensor
    step: float
    slack: float


def pyramid(level: Level, settings: StratifiedSettings) -> tuple[list[Level], list[Tensor]]:
    """Each stage's points, and the rows of its sparse keys."""
    levels, sparse = [], []
    for _ in settings.widths:
        kept, keys = (
            (level.sizes // ratio + 1).minimum(level.sizes)
            for ratio in (settings.stride, settings.thinning)
        )
        # Farthest point sampling picks the same first points whatever the count, so it runs once.
        picked = kept.maximum(keys)
        picks = level.farthest(picked)
        levels.append(level)
        sparse.append(picks[first_rows(picked, keys, picks.device)])
        level = level.keep(picks[first_rows(picked, kept, picks.device)], kept)
    return levels, sparse


def grids(level: Level, sparse: Tensor, stage: int, settings: StratifiedSettings) -> list[Grid]:
    """The plain grid and the shifted one, as far as the stage's blocks use them."""
    size, bins = settings.window * FORMS[settings.form].voxel * 2**stage, settings.bins
    keys = sparse if settings.attention == "stratified" else None
    found = []
    for shifted in (False, True)[: min(settings.depths[stage], 1 + settings.shift)]:
        windows = ops.find_windows(level.xyz, size, level.offsets, shifted, keys)
        if settings.attention == "vanilla":  # which subtracts positions after quantising them
            found.append(Grid(windows, (windows.places * bins).floor(), 1.0, 0.0))
        else:
            found.append(Grid(windows, level.xyz, size / bins, SLACK))
    return found


def table_length(settings: StratifiedSettings) -> int:
    """A dense key is less than one window away along each axis, and a sparse one less than two."""
    return 2 * settings.bins - 1 if settings.attention == "vanilla" else 4 * settings.bins
