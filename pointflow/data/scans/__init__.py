"""Turns a cloud of any size into a scan's rows, one for each spatial tile."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from pointflow.data.repairs import Repair
from pointflow.data.scans.blocks import Block
from pointflow.data.scans.features import feature
from pointflow.data.scans.spacing import placed_rows
from pointflow.data.scans.tiling import localise, tile
from pointflow.data.shards import Row
from pointflow.errors import InputError
from pointflow.records import Facts

if TYPE_CHECKING:
    from pointflow.data.formats import Cloud

_TALLEST = 200  # Metres, for a scan's median tile. A room in centimetres is taller.


def to_tiles(
    cloud: "Cloud",
    name: str,
    features: Sequence[str],
    facts: Facts,
    labels: np.ndarray | None = None,
    repairs: list[Repair] | None = None,
    block: Block | None = None,
) -> list[Row]:
    """The rows, in the split `unlabelled`. `labels` is (N,) class indices, or all -1 if None.

    Points with a NaN or infinite coordinate are in no row. What was mended is added to `repairs`.
    If the cloud is a `block`'s, the rows of its margin come last, in the split `margin`.
    """
    repairs, block = [] if repairs is None else repairs, block or Block.whole(cloud)
    kept = _finite(cloud.xyz, name, repairs)
    origin, xyz = localise(cloud.xyz[kept], facts.get("unit", 1.0))
    columns = {
        "xyz": xyz,
        "index": block.index[kept],
        "label": np.full(len(xyz), -1, np.int16)
        if labels is None
        else labels[kept].astype(np.int16, copy=False),
        **{
            key: feature(key, cloud, kept, xyz, name, facts, repairs, block.sample)
            for key in features
        },
    }
    own = block.own if isinstance(kept, slice) else int(kept.searchsorted(block.own))
    tiles = [("unlabelled", members) for members in (tile(xyz[:own]) if own else ())]
    tiles += [("margin", own + members) for members in (tile(xyz[own:]) if own < len(xyz) else ())]
    rows: list[Row] = []
    for split, members in tiles:
        scan = {"name": name, "split": split, "group": "", "origin": origin}
        points = {key: values.take(members, axis=0) for key, values in columns.items()}
        axes = np.ascontiguousarray(points["xyz"].T)  # NumPy is slow to reduce three columns.
        rows.append(scan | {"low": axes.min(axis=1), "high": axes.max(axis=1)} | points)
    span = np.median([row["high"][2] - row["low"][2] for row in rows])
    if span > _TALLEST and "height" in features and "unit" not in facts:
        raise InputError(
            f"{name} is {span:,.0f} units tall in most places, so it is hardly in metres with z "
            "up, as `height` needs. Set the dataset's `unit`, to `m` if it is; to predict, "
            "convert the scan to the training files' unit."
        )
    return rows


def in_whole_scan(tiles: list[Row], block: Block, facts: Facts) -> tuple[list[Row], np.ndarray]:
    """A block's tiles, measured from the corner of the whole scan, and that scan's extent."""
    origin, sample = localise(block.sample.xyz, facts.get("unit", 1.0))
    shift = (tiles[0]["origin"] - origin).astype(np.float32)
    moved = [
        row | {"origin": origin} | {key: row[key] + shift for key in ("xyz", "low", "high")}
        for row in tiles
    ]
    return moved, sample.max(axis=0)


def _finite(xyz: np.ndarray, name: str, repairs: list[Repair]) -> np.ndarray | slice:
    if isinstance(kept := placed_rows(xyz), slice):
        return kept
    if not len(kept):
        raise InputError(f"{name} has no point with finite coordinates. Export it again.")
    what = "Points left out for a NaN or infinite coordinate"
    repairs.append(Repair(what, name, len(xyz) - len(kept)))
    return kept
