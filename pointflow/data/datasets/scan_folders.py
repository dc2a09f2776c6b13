"""A folder of the user's own labelled scans."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from pointflow.config.datasets import METRES, ScanFolderSettings
from pointflow.data import formats
from pointflow.data.datasets import Source, Survey
from pointflow.data.datasets.label_codes import labelled_runs, name_classes
from pointflow.data.datasets.scan_contents import Contents, choose_features, point_bytes, unlabelled
from pointflow.data.datasets.scan_listing import list_scans
from pointflow.data.datasets.scan_sampling import Areas, Labelled, draw_sample
from pointflow.data.datasets.scenes import Scenes
from pointflow.data.formats import kitti
from pointflow.data.repairs import Repair
from pointflow.data.scans.blocks import BLOCK_POINTS, GROUND_MARGIN, Block, blocks
from pointflow.data.scans.features import only_sources
from pointflow.data.shards import Row
from pointflow.data.splits import hold_out, hold_out_areas
from pointflow.errors import InputError

_MANY_SCANS = 10  # With fewer, whole scans would be too coarse a sample to test on.
_GLANCE = 50_000  # points: a chunk of LAZ


class ScanFolders(Scenes):
    """`<split>/file`, or files with no split, at any depth."""

    def __init__(self, path: Path, **options: Any) -> None:
        self.settings = ScanFolderSettings(**options)
        super().__init__(path, self.settings)
        if self.settings.unit:
            self.facts["unit"] = METRES[self.settings.unit]
        self.classes = self.settings.codes
        self.tests_on_areas = False

    def survey(self) -> Survey:
        listed, notes = list_scans(self.path)
        is_open = not self.classes or self.settings.features is None
        run = 2**20 if is_open else _GLANCE
        files = {
            each.name: Contents.of(labelled_runs(each.path, self.settings, run), whole=is_open)
            for each in listed
        }
        sources, skipped = self.usable(listed, files)
        sources, held = self.split(sources)
        notes += skipped + held
        if is_open:
            notes += self.fill_in_settings({each.name: files[each.name] for each in sources})
        points = sum(_points(each, files) for each in sources)
        if (most := self.settings.most_points) and points > most:
            kept, points = draw_sample(sources, most, len(self.classes), self._labelled)
            if kept != sources:
                notes.append(
                    f"Sampled {points:,} points from {len(kept):,} of {len(sources):,} files, "
                    "for `most_points`. Scores are of this sample."
                )
            sources = kept
        codes = {name: each[0] for name, each in self.classes.items()}
        size = points * point_bytes(self.features)
        return replace(self.describe(sources, codes, notes), shard_bytes=size)

    def usable(
        self, sources: list[Source], files: Mapping[str, Contents]
    ) -> tuple[list[Source], list[str]]:
        """Without those of the opened `files` that have no labels or repeat another, and notes."""
        bare = set(unlabelled(files, self.classes))
        if len(bare) == len(files):
            fields = [each.label for each in files.values() if not each.lack]
            raise InputError(
                f"No point in {self.path} has a class: every `{fields[0]}` is unlabelled or "
                "ignored. Set the dataset's `label` to the field of class codes."
                if fields
                else files[min(bare)].lack
            )
        # One scan in two formats would come to lie on both sides of a split.
        firsts: dict[tuple[Path, int], str] = {}
        twins = set()
        for each in (each for each in sources if each.name in files and each.name not in bare):
            key = each.path.with_suffix(""), _points(each, files)
            if firsts.setdefault(key, each.name) != each.name:
                twins.add(each.name)
        reasons = {"have no labels": bare, "repeat a scan in another format": twins}
        notes = [
            f"Skipped {len(names):,} that {reason}, such as {min(names)}."
            for reason, names in reasons.items()
            if names
        ]
        skipped = bare | twins
        return [each for each in sources if each.name not in skipped], notes

    def fill_in_settings(self, files: Mapping[str, Contents]) -> list[str]:
        """Chooses the classes and features that the settings leave open, and gives notes."""
        fields = sorted({each.label for each in files.values()})
        notes = [f"Labels are from `{'`, `'.join(fields)}`."]
        if not self.classes:
            codes = {code for each in files.values() for code in each.codes}
            self.classes = name_classes(codes, all(each.is_asprs for each in files.values()))
            listed = ", ".join(f"{name} ({code})" for name, [code] in self.classes.items())
            notes.append(f"Classes: {listed}.")
        if self.settings.features is None:
            self.features, reasons = choose_features(files)
            notes += [f"Features: {', '.join(self.features)}.", *reasons]
        return notes

    def read(self, source: Source, repairs: list[Repair]) -> tuple[formats.Cloud, np.ndarray]:
        [run] = labelled_runs(source.path, self.settings, 2 * BLOCK_POINTS)
        return run.cloud, run.to_classes(self.classes, repairs)

    def rows(self, source: Source) -> Iterable[Row | Repair]:
        if isinstance(source, Areas) or (formats.count(source.path) or 0) > BLOCK_POINTS:
            return self._rows_by_block(source)
        return super().rows(source)

    def companions(self, source: Source) -> list[Path] | None:
        is_kitti = source.path.suffix.lower() == ".bin"
        return list(kitti.companions(source.path).values()) if is_kitti else []

    def splits(self, source: Source, tiles: int) -> Iterable[str]:
        if not self.tests_on_areas or source.split != "train":
            return super().splits(source, tiles)
        held = hold_out_areas(source.name, tiles, self.settings.test_fraction, "test")
        return ["test" if out else "train" for out in held]

    def _rows_by_block(self, source: Source) -> Iterator[Row | Repair]:
        """Each block is a scan of its own, and their file is their group."""
        repairs: list[Repair] = []
        scratch = Path(tempfile.gettempdir())
        margin = GROUND_MARGIN / self.facts.get("unit", 1) if "height" in self.features else 0
        found = blocks(self._needed(source, repairs), scratch, margin, BLOCK_POINTS)
        parts = (part for block in found for part in _by_area(block, source))
        for number, part in enumerate(parts, 1):
            scan = replace(
                source, name=f"{source.name}#{number}", group=source.group or source.name
            )
            yield from self.tiles(scan, part, part.cloud.attributes["label"], repairs)
        yield from repairs

    def _needed(self, source: Source, repairs: list[Repair]) -> Iterator[formats.Cloud]:
        """Runs of the wanted points, with what their features need, and their class in `label`."""
        for run in labelled_runs(source.path, self.settings):
            cloud = only_sources(run.cloud, self.features, source.name)
            cloud.attributes["label"] = run.to_classes(self.classes, repairs)
            if isinstance(source, Areas):
                cloud = _only(cloud, source.needs(cloud.xyz))
            if len(cloud.xyz):
                yield cloud

    def _labelled(self, source: Source) -> Iterator[Labelled]:
        for run in labelled_runs(source.path, self.settings):
            yield run.cloud.xyz, run.to_classes(self.classes, [])

    def split(self, sources: list[Source]) -> tuple[list[Source], list[str]]:
        """With a test split, if they have none, and a note on it."""
        self.tests_on_areas = False
        if not self.settings.test_fraction or any(each.split == "test" for each in sources):
            return sources, []
        training = [each for each in sources if each.split == "train"]
        names, fraction = [each.name for each in training], self.settings.test_fraction
        # Sweeps that follow each other show the same things, so they stay on one side.
        sequences = sorted({each.group for each in training} - {""})
        if len(sequences) > 1:
            out = set(
                compress(sequences, hold_out(sequences, [0] * len(sequences), fraction, "test"))
            )
            held = {each.name for each in training if each.group in out}
        elif sequences and len(names) > 1:
            held = set(names[max(1, int(len(names) * (1 - fraction))) :])
        elif len(names) >= _MANY_SCANS:
            held = set(compress(names, hold_out(names, [0] * len(names), fraction, "test")))
        else:
            self.tests_on_areas = True
            return sources, ["Held out areas of each training scan for testing."]
        sources = [replace(each, split="test") if each.name in held else each for each in sources]
        return sources, [f"Held out {len(held)} of {len(names)} scans for testing."]


def _points(source: Source, files: Mapping[str, Contents]) -> int:
    return formats.count(source.path) or files[source.name].points


def _by_area(block: Block, source: Source) -> Iterator[Block]:
    """Sampled areas lie apart, so each is a block, with its own margin."""
    if not isinstance(source, Areas):
        yield block
        return
    cells = source.grid.cells(block.cloud.xyz[: block.own])
    around = source.grid.around(block.cloud.xyz)
    for cell in np.intersect1d(cells, source.cells):
        own, near = np.flatnonzero(cells == cell), (around == cell).any(axis=0)
        near[own] = False
        kept = np.r_[own, np.flatnonzero(near)]
        yield Block(_only(block.cloud, kept), len(own), block.index[kept], block.sample)


def _only(cloud: formats.Cloud, kept: np.ndarray) -> formats.Cloud:
    attributes = {name: values[kept] for name, values in cloud.attributes.items()}
    return formats.Cloud(cloud.xyz[kept], attributes)
