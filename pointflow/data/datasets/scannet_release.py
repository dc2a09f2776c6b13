"""ScanNet v2's files, with the split lists and the label map that its users fetch separately."""

import csv
import json
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import numpy as np

from pointflow.data.datasets import Source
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

# The official test scans have no labels, so scores are reported on the official validation scans.
_LISTS = {"train": "train", "test": "val", "unlabelled": "test"}
_MESH = "_vh_clean_2.ply"
_OBJECT_FILES = ("_vh_clean_2.0.010000.segs.json", ".aggregation.json")
_LABEL_MAP = "scannetv2-labels.combined.tsv"


class Release:
    def __init__(self, path: Path) -> None:
        self.path = path

    def mesh(self, name: str, split: str) -> Path:
        return (
            self.path / ("scans_test" if split == "unlabelled" else "scans") / name / (name + _MESH)
        )

    def sources(
        self,
        splits: Iterable[str],
        locate: Callable[[str, str], Path],
        companions: Callable[[Source], list[Path]],
    ) -> list[Source]:
        """The listed scans. `locate` gives one's points by its name and split."""
        sources: dict[str, Source] = {}
        for split in splits:
            file = self._brought(f"scannetv2_{_LISTS[split]}.txt")
            names = file.read_text("utf-8-sig", errors="replace").split()
            found = [
                Source(locate(name, split), name, split, group=name.partition("_")[0])
                for name in names
            ]
            needed = (path for each in found for path in (each.path, *companions(each)))
            if missing := [path for path in needed if not path.is_file()]:
                raise InputError(
                    f"{missing[0]} is missing ({len(missing):,} in all for the scans in {file}). "
                    "Download what is missing, or take those scans off the list."
                )
            for source in sorted(found, key=lambda each: each.name):
                if sources.setdefault(source.name, source).split != split:
                    raise InputError(
                        f"{source.name} is in {file} and in another list. Fetch the lists again."
                    )
        return list(sources.values())

    def objects(self, source: Source, repairs: list[Repair]) -> tuple[np.ndarray, np.ndarray]:
        """Each vertex's object or -1, by way of its segment; and each object's NYU40 id or 0."""
        segments_file, objects_file = object_files(source)
        segments = load(
            segments_file, lambda text: np.fromiter(json.loads(text)["segIndices"], int)
        )
        listed = load(objects_file, _parse_objects)
        objects = list(dict.fromkeys(listed))
        if repeated := len(listed) - len(objects):
            repairs.append(Repair("Objects listed twice, and used once", source.name, repeated))
        of_segment: dict[int, int] = {}
        for number, (name, members) in enumerate(objects):
            if name not in self._label_map:
                what = "Objects ignored for a name that the label map lacks"
                repairs.append(Repair(what, f"{source.name} (`{name}`)"))
            of_segment |= dict.fromkeys(members, number)
        distinct, inverse = np.unique(segments, return_inverse=True)
        owners = np.array([of_segment.get(segment, -1) for segment in distinct.tolist()], int)
        return owners[inverse], np.array([self._label_map.get(name, 0) for name, _ in objects], int)

    def label_maps(self) -> list[Path]:
        return self._copies(_LABEL_MAP)

    def _copies(self, name: str) -> list[Path]:
        # Beside the scans, or where ScanNet's code or VoteNet's keeps it.
        folders = (self.path, self.path / "Tasks" / "Benchmark", self.path / "meta_data")
        return [folder / name for folder in folders if (folder / name).is_file()]

    def _brought(self, name: str) -> Path:
        if copies := self._copies(name):
            return copies[0]
        origin = (
            "Fetch it with `download-scannet.py --label_map`"
            if name == _LABEL_MAP
            else "Copy it from Tasks/Benchmark in ScanNet's code repository"
        )
        raise InputError(f"{self.path} has no {name}. {origin}, and put it in that folder.")

    @cached_property
    def _label_map(self) -> dict[str, int]:
        def parse(text: str) -> dict[str, int]:
            rows = csv.DictReader(text.splitlines(), delimiter="\t")
            if ids := {row["raw_category"]: int(row["nyu40id"]) for row in rows}:
                return ids
            raise ValueError("it has no rows")

        return load(self._brought(_LABEL_MAP), parse)


def beside(source: Source, suffix: str) -> Path:
    return source.path.with_name(source.name + suffix)


def object_files(source: Source) -> list[Path]:
    """The segments, and their objects."""
    return [beside(source, suffix) for suffix in _OBJECT_FILES]


def note_unlisted(present: Iterable[str], sources: list[Source]) -> list[str]:
    if unlisted := sorted(set(present) - {source.name for source in sources}):
        return [f"Skipped {len(unlisted):,} scans in no list, such as {unlisted[0]}."]
    return []


def check_vertices(file: Path, labelled: int, source: Source, vertices: int) -> None:
    if labelled != vertices:
        raise InputError(
            f"{file} labels {labelled:,} vertices, but {source.path.name} has {vertices:,}. "
            "Download the scan again: they must be of the same release."
        )


def load(file: Path, parse: Callable[[str], Content]) -> Content:
    try:
        return parse(file.read_text("utf-8-sig"))
    except (ValueError, KeyError, TypeError, OverflowError, csv.Error) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(
            f"{file} is not as ScanNet wrote it: {cause}. Download it again."
        ) from None


def _parse_objects(text: str) -> list[tuple[str, tuple[int, ...]]]:
    groups = json.loads(text)["segGroups"]
    return [(str(group["label"]), tuple(map(int, group["segments"]))) for group in groups]
