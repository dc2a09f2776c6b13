"""ScanNet v2, with the split lists and the label map that its users fetch separately."""

import csv
import json
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from pointflow.config.datasets import ScanNetSettings
from pointflow.data import formats
from pointflow.data.datasets import Source, Survey
from pointflow.data.datasets.scenes import Scenes
from pointflow.data.repairs import Repair
from pointflow.errors import InputError

Content = TypeVar("Content")

NYU40_IDS = {
    "wall": 1,
    "floor": 2,
    "cabinet": 3,
    "bed": 4,
    "chair": 5,
    "sofa": 6,
    "table": 7,
    "door": 8,
    "window": 9,
    "bookshelf": 10,
    "picture": 11,
    "counter": 12,
    "desk": 14,
    "curtain": 16,
    "refrigerator": 24,
    "shower curtain": 28,
    "toilet": 33,
    "sink": 34,
    "bathtub": 36,
    "otherfurniture": 39,
}

_LAST_ID = 40
# The official test scans have no labels, so scores are reported on the official validation scans.
_LISTS = {"train": "train", "val": "test", "test": "unlabelled"}
_MESH, _LABELS = "_vh_clean_2.ply", "_vh_clean_2.labels.ply"
_SEGMENTS, _OBJECTS = "_vh_clean_2.0.010000.segs.json", ".aggregation.json"
_LABEL_MAP = "scannetv2-labels.combined.tsv"


class ScanNet(Scenes):
    def __init__(self, path: Path, **options: Any) -> None:
        self.settings = ScanNetSettings(**options)
        super().__init__(path, self.settings)

    def survey(self) -> Survey:
        sources: dict[str, Source] = {}
        notes = []
        for listed, split in _LISTS.items():
            folder = self.path / ("scans_test" if split == "unlabelled" else "scans")
            if split == "unlabelled" and not folder.is_dir():
                notes.append("There is no scans_test folder, so nothing to submit.")
                continue
            file = self._brought(f"scannetv2_{listed}.txt")
            names = file.read_text("utf-8-sig", errors="replace").split()
            found = [
                Source(folder / name / f"{name}{_MESH}", name, split, group=name.partition("_")[0])
                for name in names
            ]
            self._check_present(found, file)
            for source in sorted(found, key=lambda each: each.name):
                if sources.setdefault(source.name, source).split != split:
                    raise InputError(
                        f"{source.name} is in {file} and in another list. Fetch the lists again."
                    )
        if unlisted := sorted({p.name for p in self.path.glob("scans*/scene*")} - set(sources)):
            notes.append(f"Skipped {len(unlisted):,} scans in no list, such as {unlisted[0]}.")
        return self.describe(list(sources.values()), NYU40_IDS, notes)

    def read(
        self, source: Source, repairs: list[Repair]
    ) -> tuple[formats.Cloud, np.ndarray | None]:
        cloud = formats.read(source.path)
        if not (files := self._label_files(source)):
            return cloud, None
        ids = _mesh_ids(*files) if len(files) == 1 else self._object_ids(source, files, repairs)
        if len(ids) != len(cloud.xyz):
            raise InputError(
                f"{files[0]} labels {len(ids):,} vertices, but {source.path.name} has "
                f"{len(cloud.xyz):,}. Download the scan again: they must be of the same release."
            )
        if wild := int(((ids < 0) | (ids > _LAST_ID)).sum()):
            repairs.append(Repair("Vertices ignored for an id outside NYU40", source.name, wild))
        labels = np.full(len(ids), -1, np.int16)
        for index, code in enumerate(NYU40_IDS.values()):
            labels[ids == code] = index
        return cloud, labels

    def _brought(self, name: str) -> Path:
        for folder in (self.path, self.path / "Tasks" / "Benchmark"):
            if (folder / name).is_file():
                return folder / name
        origin = (
            "Fetch it with `download-scannet.py --label_map`"
            if name == _LABEL_MAP
            else "Copy it from Tasks/Benchmark in ScanNet's code repository"
        )
        raise InputError(f"{self.path} has no {name}. {origin}, and put it beside `scans`.")

    def _label_files(self, source: Source) -> list[Path]:
        """The labels mesh, or the segments and their objects."""
        if source.split == "unlabelled":
            return []
        mesh, *parts = (
            source.path.with_name(source.name + suffix) for suffix in (_LABELS, _SEGMENTS, _OBJECTS)
        )
        choice = self.settings.labels
        if choice == "auto":
            choice = "segments" if not mesh.exists() and any(map(Path.exists, parts)) else "mesh"
        return [mesh] if choice == "mesh" else parts

    def _check_present(self, sources: list[Source], listed_in: Path) -> None:
        needed = (file for each in sources for file in (each.path, *self._label_files(each)))
        if missing := [file for file in needed if not file.is_file()]:
            raise InputError(
                f"{missing[0]} is missing ({len(missing):,} in all for the scans in {listed_in}). "
                "Download what is missing, or take those scans off the list."
            )

    @cached_property
    def _label_map(self) -> dict[str, int]:
        def parse(text: str) -> dict[str, int]:
            rows = csv.DictReader(text.splitlines(), delimiter="\t")
            if ids := {row["raw_category"]: int(row["nyu40id"]) for row in rows}:
                return ids
            raise ValueError("it has no rows")

        return _load(self._brought(_LABEL_MAP), parse)

    def _object_ids(self, source: Source, files: list[Path], repairs: list[Repair]) -> np.ndarray:
        """Each vertex's NYU40 id, by way of its segment and that segment's object."""
        segments = _load(files[0], lambda text: np.fromiter(json.loads(text)["segIndices"], int))
        objects = _load(files[1], _parse_objects)
        if repeated := len(objects) - len(set(objects)):
            repairs.append(Repair("Objects listed twice, and used once", source.name, repeated))
        of_segment: dict[int, int] = {}
        for name, members in dict.fromkeys(objects):
            if name not in self._label_map:
                what = "Objects ignored for a name that the label map lacks"
                repairs.append(Repair(what, f"{source.name} (`{name}`)"))
            of_segment |= dict.fromkeys(members, self._label_map.get(name, 0))
        distinct, inverse = np.unique(segments, return_inverse=True)
        return np.array([of_segment.get(segment, 0) for segment in distinct.tolist()])[inverse]


def _mesh_ids(file: Path) -> np.ndarray:
    attributes = formats.read(file).attributes
    if "label" not in attributes:
        raise InputError(f"{file} has no `label` property. Download it again.")
    return attributes["label"]


def _parse_objects(text: str) -> list[tuple[str, tuple[int, ...]]]:
    groups = json.loads(text)["segGroups"]
    return [(str(group["label"]), tuple(map(int, group["segments"]))) for group in groups]


def _load(file: Path, parse: Callable[[str], Content]) -> Content:
    try:
        return parse(file.read_text("utf-8-sig"))
    except (ValueError, KeyError, TypeError, OverflowError, csv.Error) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{file} is not as ScanNet wrote it: {cause}. Download it again."
        ) from None
