"""A user's own RGB-D frames, each described by a JSON file."""

import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from os.path import relpath
from pathlib import Path
from typing import Any

import numpy as np

from pointflow.config.box_datasets import RgbdSettings
from pointflow.config.settings import suggest
from pointflow.data.datasets import Dataset, Source, Survey
from pointflow.data.datasets.box_faults import UNNAMED, box_fault
from pointflow.data.datasets.folders import SPLIT_FOLDERS, split_of, train_by_default, walk
from pointflow.data.frames.description import SHARED, describe
from pointflow.data.frames.json_file import read_json
from pointflow.data.frames.pictures import locate
from pointflow.data.frames.reading import is_frame_file, read_frame
from pointflow.data.repairs import Repair
from pointflow.data.shards import Row
from pointflow.data.splits import hold_out_groups
from pointflow.errors import InputError
from pointflow.records import Facts


@dataclass(frozen=True, kw_only=True)
class FrameSource(Source):
    """`path` is the JSON file, and `group` the recording."""

    names: frozenset[str]  # of the boxes that it states or shares
    needs: list[Path]  # its two images, then its shared files


class Rgbd(Dataset):
    """`[<split>/]<recording>/**/frame.json`. Surveying reads no image."""

    def __init__(self, path: Path, **options: Any) -> None:
        self.path = path
        self.settings = RgbdSettings(**options)
        self.classes = self.settings.classes or []

    def survey(self) -> Survey:
        sources, notes = self._list()
        self.classes = self._choose_classes(sources)
        sources = self._split(sources)
        recordings = Counter(split for split, _ in {(each.split, each.group) for each in sources})
        counts = ", ".join(f"{count:,} {split}" for split, count in sorted(recordings.items()))
        notes += [f"Recordings: {counts}.", f"Classes: {', '.join(self.classes)}."]
        facts: Facts = {"rows": "frames"}
        size = sum(image.stat().st_size for each in sources for image in each.needs[:2])
        return Survey([*sources], self.classes, facts=facts, notes=notes, shard_bytes=size)

    def rows(self, source: Source) -> Iterable[Row | Repair]:
        repairs: list[Repair] = []
        frame = read_frame(source.path, repairs=repairs)
        if not frame.depth.any():
            return [Repair("Frames left out for having no depth reading", source.name)]
        indices = {_folded(name): index for index, name in enumerate(self.classes)}
        labels = np.array([indices.get(_folded(name), -1) for name in frame.names or []], np.int64)
        for index, name in enumerate(frame.names or []):
            box = frame.boxes[index]
            if fault := (UNNAMED if labels[index] < 0 else box_fault(box, source.split)):
                repairs.append(Repair(fault, f"{source.name} (`{name}`)"))
                labels[index] = -1
        row = replace(frame, boxes=frame.boxes[labels >= 0], labels=labels[labels >= 0]).to_row()
        place = {"name": source.name, "split": source.split, "group": source.group}
        return [place | row, *repairs]

    def companions(self, source: Source) -> list[Path]:
        assert isinstance(source, FrameSource)
        return source.needs

    def _list(self) -> tuple[list[FrameSource], list[str]]:
        sources, unlabelled, others = [], [], []
        for file in walk(self.path):
            if file.suffix.lower() != ".json" or file.name == SHARED:
                continue
            if not is_frame_file(file):
                read_json(file)  # It may be a frame's, cut short.
                others.append(file)
            elif source := self._source(file):
                sources.append(source)
            else:
                unlabelled.append(file)
        if not sources and unlabelled:
            raise InputError(
                f"No frame in {self.path} has `boxes`, so there is nothing to learn. Add them to "
                f"{unlabelled[0].name} and the others, with `[]` for a frame that shows no object."
            )
        if not sources:
            raise InputError(
                f"{self.path} has no frames. Each needs a JSON file that names its `colour` and "
                "`depth` images, with `intrinsics`, `depth_scale`, `gravity` or `pose`, "
                "and `boxes`."
            )
        skipped = {
            "Frames left out as not labelled, having no `boxes`": unlabelled,
            "JSON files skipped for naming no colour or depth image": others,
        }
        return sources, [
            f"{what}: {len(files):,}, first {files[0].relative_to(self.path)}."
            for what, files in skipped.items()
            if files
        ]

    def _source(self, file: Path) -> FrameSource | None:
        description, origins = describe(file)
        if description.boxes is None:
            return None
        images = [locate(file, description.colour), locate(file, description.depth)]
        shared = sorted(set(origins.values()) - {file})
        name = file.relative_to(self.path)
        return FrameSource(
            file,
            name.as_posix(),
            split_of(file, self.path),
            group=_recording(name) if description.recording is None else str(description.recording),
            names=frozenset(box.label for box in description.boxes),
            needs=[self._inside(needed, file) for needed in [*images, *shared]],
        )

    def _inside(self, needed: Path, frame: Path) -> Path:
        below = Path(relpath(needed, self.path))
        if below.parts[0] == "..":
            raise InputError(
                f"{frame} needs {needed}, which is outside {self.path}, so DVC would miss a "
                "change to it. Move it in, or set the dataset's `path` to a folder with both."
            )
        return self.path / below

    def _choose_classes(self, sources: list[FrameSource]) -> list[str]:
        """Names that differ only in letter case are one class, under its commonest spelling."""
        spellings = Counter(name for source in sources for name in sorted(source.names))
        found: dict[str, str] = {}
        for name, _ in spellings.most_common():
            found.setdefault(_folded(name), name)
        if not found:
            raise InputError(f"No frame in {self.path} has a box. Label some objects.")
        if self.classes and found.keys().isdisjoint(map(_folded, self.classes)):
            raise InputError(
                f"No box in {self.path} is in the dataset's `classes`, such as "
                f"`{self.classes[0]}`. {suggest(self.classes[0], found.values())}"
            )
        return self.classes or [found[key] for key in sorted(found)]

    def _split(self, sources: list[FrameSource]) -> list[FrameSource]:
        """Frames of one recording show the same objects, so they stay together."""
        sources = train_by_default(sources)
        first: dict[str, FrameSource] = {}
        for source in sources:
            if (other := first.setdefault(source.group, source)).split != source.split:
                raise InputError(
                    f"The recording `{source.group}` has {other.path} in {other.split} and "
                    f"{source.path} in {source.split}, which would flatter scores. Keep it in one."
                )
        if not self.settings.test_fraction or any(each.split == "test" for each in sources):
            return sources
        training = [each for each in sources if each.split == "train"]
        wanted = set(map(_folded, self.classes))
        occupied = [not wanted.isdisjoint(map(_folded, each.names)) for each in training]
        groups = [each.group for each in training]
        held = hold_out_groups(groups, occupied, self.settings.test_fraction, "test")
        if not held.any():
            raise InputError(
                f"{self.path} has under two recordings with boxes to train on, so none can be "
                "held out for testing. Give each recording its own folder there, or its own "
                "`recording` name; or add a test folder."
            )
        tested = {group for group, out in zip(groups, held, strict=True) if out}
        return [replace(each, split="test") if each.group in tested else each for each in sources]


def _recording(name: Path) -> str:
    """The path down to the first folder below its split's, or to the first of all."""
    folders = name.parts[:-1]
    start = next((at + 1 for at, each in enumerate(folders) if each.lower() in SPLIT_FOLDERS), 0)
    return "/".join(folders[: start + 1]) or "."


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
