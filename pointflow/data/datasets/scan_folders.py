"""A folder of the user's own labelled scans."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pointflow.config.datasets import ScanFolderSettings
from pointflow.data import formats
from pointflow.data.datasets import Source, Survey
from pointflow.data.datasets.folders import SPLIT_FOLDERS, walk
from pointflow.data.datasets.label_codes import LabelCodes, name_classes
from pointflow.data.datasets.scenes import Scenes
from pointflow.data.repairs import Repair
from pointflow.data.scans.features import stored_features
from pointflow.data.splits import hold_out, hold_out_areas
from pointflow.errors import InputError

_MANY_SCANS = 10  # With fewer, whole scans would be too coarse a sample to test on.


class ScanFolders(Scenes):
    """`<split>/file`, or files with no split, at any depth."""

    def __init__(self, path: Path, **options: Any) -> None:
        self.settings = ScanFolderSettings(**options)
        super().__init__(path, self.settings)
        self.classes = self.settings.codes
        self.tests_on_areas = False

    def survey(self) -> Survey:
        sources, notes = self._list()
        if not self.classes or self.settings.features is None:
            notes += self._fill_in_settings(sources)
        if self.settings.test_fraction and all(each.split != "test" for each in sources):
            sources, note = self._hold_out(sources)
            notes.append(note)
        return self.describe(sources, {name: each[0] for name, each in self.classes.items()}, notes)

    def read(self, source: Source, repairs: list[Repair]) -> tuple[formats.Cloud, np.ndarray]:
        cloud = formats.read(source.path)
        return cloud, LabelCodes(cloud, source.path, self.settings).to_classes(self.classes)

    def splits(self, source: Source, tiles: int) -> Iterable[str]:
        if not self.tests_on_areas or source.split != "train":
            return super().splits(source, tiles)
        held = hold_out_areas(source.name, tiles, self.settings.test_fraction, "test")
        return ["test" if out else "train" for out in held]

    def _list(self) -> tuple[list[Source], list[str]]:
        sources, skipped = [], []
        for path in walk(self.path):
            file = path.relative_to(self.path)
            if file.suffix.lower() not in formats.SUFFIXES:
                skipped.append(file)
                continue
            splits = {SPLIT_FOLDERS.get(folder.lower()) for folder in file.parts[:-1]} - {None}
            if len(splits) > 1:
                raise InputError(f"{path} is in the folders of two splits. Move it into one.")
            sources.append(Source(path, file.as_posix(), next(iter(splits), None) or ""))
        if not sources:
            example = f" It holds {skipped[0]}." if skipped else ""
            raise InputError(
                f"{self.path} has no scans.{example} Put labelled files there, with one of these "
                f"suffixes: {' '.join(sorted(formats.SUFFIXES))}"
            )
        loose = [each for each in sources if not each.split]
        if loose and any(each.split == "train" for each in sources):
            raise InputError(
                f"{loose[0].path} is in no split, though there is a train folder. "
                "Move it into a train, val or test folder, or out of the dataset."
            )
        notes = [f"Skipped {len(skipped)} that are not scans, such as {f}." for f in skipped[:1]]
        return [replace(each, split=each.split or "train") for each in sources], notes

    def _fill_in_settings(self, sources: list[Source]) -> list[str]:
        """Reads every file for the classes and features that the settings leave open."""
        codes, fields, asprs, stored = zip(*map(self._inspect, sources), strict=True)
        notes = [f"Labels are from `{'`, `'.join(sorted(set(fields)))}`."]
        if not self.classes:
            self.classes = name_classes(set().union(*codes), all(asprs))
            if not self.classes:
                raise InputError(
                    f"No point in {self.path} has a class: every `{fields[0]}` is unlabelled or "
                    "ignored. Set the dataset's `label` to the field of class codes."
                )
            listed = ", ".join(f"{name} ({code})" for name, [code] in self.classes.items())
            notes.append(f"Classes: {listed}.")
        if self.settings.features is None:
            shared = [name for name in stored[0] if all(name in each for each in stored)]
            self.features = [*shared, "height"]
            notes.append(f"Features: {', '.join(self.features)}.")
            for name in sorted(set().union(*stored) - set(shared)):
                lacks = next(s for s, has in zip(sources, stored, strict=True) if name not in has)
                notes.append(f"`{name}` is not a feature, since {lacks.name} lacks it.")
        return notes

    def _inspect(self, source: Source) -> tuple[list[int], str, bool, list[str]]:
        cloud = formats.read(source.path)
        labels = LabelCodes(cloud, source.path, self.settings)
        return labels.present, labels.name, labels.is_asprs, stored_features(cloud, labels.values)

    def _hold_out(self, sources: list[Source]) -> tuple[list[Source], str]:
        names = [each.name for each in sources if each.split == "train"]
        if len(names) < _MANY_SCANS:
            self.tests_on_areas = True
            return sources, "Held out areas of each training scan for testing."
        mask = hold_out(names, [0] * len(names), self.settings.test_fraction, "test")
        held = {name for name, out in zip(names, mask, strict=True) if out}
        sources = [replace(each, split="test") if each.name in held else each for each in sources]
        return sources, f"Held out {len(held)} of {len(names)} scans for testing."
