"""A folder of the user's own labelled scans."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pointflow.config.datasets import ScanFolderSettings
from pointflow.data import formats
from pointflow.data.datasets import Source, Survey
from pointflow.data.datasets.folders import SPLIT_FOLDERS, walk
from pointflow.data.datasets.label_codes import LabelCodes, name_classes
from pointflow.data.datasets.scenes import Scenes
from pointflow.data.repairs import Repair
from pointflow.data.scans.features import field, stored_features
from pointflow.data.splits import hold_out, hold_out_areas
from pointflow.errors import InputError

_METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048, "us_ft": 1200 / 3937}
_MANY_SCANS = 10  # With fewer, whole scans would be too coarse a sample to test on.


class _Contents(NamedTuple):
    codes: list[int]
    label: str
    is_asprs: bool
    features: dict[str, bool]  # whether each varies
    is_painted: bool  # in the colours of its classes


class ScanFolders(Scenes):
    """`<split>/file`, or files with no split, at any depth."""

    def __init__(self, path: Path, **options: Any) -> None:
        self.settings = ScanFolderSettings(**options)
        super().__init__(path, self.settings)
        if self.settings.unit:
            self.facts["unit"] = _METRES[self.settings.unit]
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
        files = {source.name: self._inspect(source) for source in sources}
        fields = sorted({each.label for each in files.values()})
        notes = [f"Labels are from `{'`, `'.join(fields)}`."]
        if not self.classes:
            codes = {code for each in files.values() for code in each.codes}
            self.classes = name_classes(codes, all(each.is_asprs for each in files.values()))
            if not self.classes:
                raise InputError(
                    f"No point in {self.path} has a class: every `{fields[0]}` is unlabelled or "
                    "ignored. Set the dataset's `label` to the field of class codes."
                )
            listed = ", ".join(f"{name} ({code})" for name, [code] in self.classes.items())
            notes.append(f"Classes: {listed}.")
        if self.settings.features is None:
            self.features, reasons = _choose_features(files)
            notes += [f"Features: {', '.join(self.features)}.", *reasons]
        return notes

    def _inspect(self, source: Source) -> _Contents:
        cloud = formats.read(source.path)
        labels = LabelCodes(cloud, source.path, self.settings)
        features, colour = stored_features(cloud, labels.values), field(cloud, "colour")
        is_painted = colour is not None and features.get("colour", False) and labels.decide(colour)
        return _Contents(labels.present, labels.name, labels.is_asprs, features, is_painted)

    def _hold_out(self, sources: list[Source]) -> tuple[list[Source], str]:
        names = [each.name for each in sources if each.split == "train"]
        if len(names) < _MANY_SCANS:
            self.tests_on_areas = True
            return sources, "Held out areas of each training scan for testing."
        mask = hold_out(names, [0] * len(names), self.settings.test_fraction, "test")
        held = {name for name, out in zip(names, mask, strict=True) if out}
        sources = [replace(each, split="test") if each.name in held else each for each in sources]
        return sources, f"Held out {len(held)} of {len(names)} scans for testing."


def _choose_features(files: dict[str, _Contents]) -> tuple[list[str], list[str]]:
    """Those that every file has and that vary in some, and why the others are left out."""
    features, reasons = [], []
    for key in dict.fromkeys(key for each in files.values() for key in each.features):
        if not any(each.features.get(key) for each in files.values()):
            continue
        lacking = [name for name, each in files.items() if key not in each.features]
        painted = [name for name, each in files.items() if key == "colour" and each.is_painted]
        if lacking:
            reasons.append(f"`{key}` is not a feature, since {lacking[0]} lacks it.")
        elif painted:
            reasons.append(f"`{key}` is not a feature, since it shows the labels of {painted[0]}.")
        else:
            features.append(key)
    return [*features, "height"], reasons
