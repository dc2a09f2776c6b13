"""SUN RGB-D's frames and 3D boxes, from the official download or from VoteNet's extraction."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pointflow.config.box_datasets import SunRgbdSettings
from pointflow.data.datasets import Dataset, Source, Survey
from pointflow.data.datasets.box_faults import UNNAMED, box_fault
from pointflow.data.datasets.sunrgbd.extracted import LISTS, Extracted
from pointflow.data.datasets.sunrgbd.frame_folder import read_frame
from pointflow.data.datasets.sunrgbd.layout import Layout
from pointflow.data.datasets.sunrgbd.official import FRAMES, METADATA, Official, locate
from pointflow.data.repairs import Repair
from pointflow.data.shards import Row
from pointflow.errors import InputError
from pointflow.records import Facts

__all__ = ["SIZE_TEMPLATES", "SunRgbd", "read_frame"]

# The benchmark's classes in order, with VoteNet's length, width and height for each, in metres.
SIZE_TEMPLATES = {
    "bed": [2.114256, 1.620300, 0.927272],
    "table": [0.791118, 1.279516, 0.718182],
    "sofa": [0.923508, 1.867419, 0.845495],
    "chair": [0.591958, 0.552978, 0.827272],
    "toilet": [0.699104, 0.454178, 0.756250],
    "desk": [0.695190, 1.346299, 0.736364],
    "dresser": [0.528526, 1.002642, 1.172878],
    "night_stand": [0.500618, 0.632163, 0.683424],
    "bookshelf": [0.404671, 1.071108, 1.688889],
    "bathtub": [0.765840, 1.398258, 0.472728],
}

_NAMED = 5  # of the missing frames, in a message


class SunRgbd(Dataset):
    def __init__(self, path: Path, **options: Any) -> None:
        self.path = path
        self.settings = SunRgbdSettings(**options)
        self.classes = self.settings.classes or list(SIZE_TEMPLATES)

    @cached_property
    def layout(self) -> Layout:
        """The metadata comes first, since an extraction can lose boxes without a word."""
        version, path = self.settings.boxes, self.path
        downloads = [root for root in (path, path / "OFFICIAL_SUNRGBD") if (root / FRAMES).is_dir()]
        for root in downloads:
            if locate(root, METADATA[version]):
                return Official(root, version)
        for root in (path, path / "sunrgbd_trainval"):
            if (root / "calib").is_dir() or (root / LISTS["train"]).exists():
                return Extracted(root, version)
        if downloads:
            return Official(downloads[0], version)
        raise InputError(
            f"{path} is not in a layout of SUN RGB-D. Set `path` to the folder that holds the "
            f"unpacked {FRAMES} and SUNRGBDtoolbox folders, or to sunrgbd_trainval."
        )

    def survey(self) -> Survey:
        listing = self.layout.list_frames()
        annotations = f"{self.settings.boxes} boxes, {self.layout.title}"
        notes = [f"Read {self.layout.root}: {annotations}.", *listing.notes]
        if missing := listing.missing:
            names = ", ".join(list(missing)[:_NAMED]) + (", ..." if len(missing) > _NAMED else "")
            tally = f"{len(missing):,} of {len(missing) + len(listing.sources):,} ({names})"
            if not self.settings.skip_missing:
                raise InputError(
                    f"{next(iter(missing.values()))} is missing. Frames that lack a file: {tally}. "
                    "Unpack or extract them again, or set `skip_missing: true` to do without."
                )
            notes.append(f"Frames skipped for a missing file: {tally}.")
            annotations += f", {len(missing):,} of its frames missing"
        facts: Facts = {"rows": "frames", "annotations": annotations}
        if listing.published and set(self.classes) == set(SIZE_TEMPLATES):
            facts["size_templates"] = [SIZE_TEMPLATES[name] for name in self.classes]
        return Survey(listing.sources, self.classes, facts=facts, notes=notes)

    def companions(self, source: Source) -> list[Path]:
        return self.layout.companions(source)

    def rows(self, source: Source) -> Iterable[Row | Repair]:
        repairs: list[Repair] = []
        frame, names = self.layout.read(source, repairs)
        if not frame.depth.any():
            what = "Frames left out for having no depth reading"
            return [*repairs, Repair(what, source.name)]
        kept = []
        for index, (name, box) in enumerate(zip(names, frame.boxes, strict=True)):
            if fault := (box_fault(box, source.split) if name in self.classes else UNNAMED):
                repairs.append(Repair(fault, f"{source.name} (`{name}`)"))
            else:
                kept.append(index)
        labels = np.array([self.classes.index(names[index]) for index in kept], np.int64)
        row = replace(frame, boxes=frame.boxes[kept], labels=labels).to_row()
        return [
            {"name": source.name, "split": source.split, "group": source.group, **row},
            *repairs,
        ]
