"""Point or mesh files, sorted into a folder for each class."""

import unicodedata
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from pointflow.config.datasets import ShapeFolderSettings
from pointflow.data import formats
from pointflow.data.datasets import Dataset, Source, Survey
from pointflow.data.datasets.folders import SPLIT_FOLDERS, is_litter, walk
from pointflow.data.shapes import to_shape
from pointflow.data.shards import Row
from pointflow.data.splits import hold_out
from pointflow.errors import InputError

_UNSPLIT = ""


class ShapeFolders(Dataset):
    """`<class>/<split>/file`, `<split>/<class>/file`, or `<class>/file` with no split."""

    def __init__(self, path: Path, **options: Any) -> None:
        self.path = path
        self.settings = ShapeFolderSettings(**options)

    def survey(self) -> Survey:
        files = [file.relative_to(self.path) for file in walk(self.path)]
        usable = {file for file in files if file.suffix.lower() in formats.SUFFIXES}
        # One top folder called "train" among others is a class of vehicles.
        splits_lead = all(
            file.parts[0].lower() in SPLIT_FOLDERS for file in usable if file.parent.name
        )
        found, skipped = [], []
        for file in files:
            if file in usable and (place := self._place(file, splits_lead)):
                found.append((place[0], Source(self.path / file, file.as_posix(), place[1])))
            elif file.suffix != ".vec":  # class vectors may lie beside the classes
                skipped.append(file)
        classes = sorted({class_name for class_name, _ in found})
        self._check_layout(classes, skipped)
        labels = {class_name: label for label, class_name in enumerate(classes)}
        sources, notes = self._split([replace(each, label=labels[name]) for name, each in found])
        folders = filter(Path.is_dir, self.path.glob("*/*" if splits_lead else "*"))
        paths = [folder.relative_to(self.path) for folder in folders]
        named = {path.name for path in paths if not any(map(is_litter, path.parts))}
        if empty := sorted(named - set(classes)):
            notes.append(f"Not classes, having no point or mesh files: {', '.join(empty)}.")
        if skipped:
            notes.append(
                f"Skipped {len(skipped)} that are not point or mesh files in a class folder, "
                f"such as {skipped[0]}."
            )
        return self.describe(sources, classes, notes + _gaps(sources, classes))

    def describe(self, sources: list[Source], classes: list[str], notes: list[str]) -> Survey:
        features = ["normal"] if self.settings.normals else []
        facts = {"points": self.settings.points, "up": self.settings.up}
        return Survey(sources, classes, features, facts, notes)

    def rows(self, source: Source) -> Iterable[Row]:
        yield self.row(source, formats.read(source.path), self.settings.up)

    def companions(self, source: Source) -> list[Path] | None:
        return []

    def row(self, source: Source, cloud: formats.Cloud, up: str, shuffled: bool = False) -> Row:
        name = str(self.path / source.name)
        shape = to_shape(cloud, name, self.settings.points, self.settings.normals, up, shuffled)
        return {"name": source.name, "split": source.split, "label": source.label, **shape}

    def _place(self, file: Path, splits_lead: bool) -> tuple[str, str] | None:
        """A file's class and split."""
        folders = file.parts[:-1]
        splits = [SPLIT_FOLDERS.get(name.lower(), _UNSPLIT) for name in folders]
        if splits_lead:
            return (folders[1], splits[0]) if len(folders) > 1 else None
        if any(splits[2:]):
            raise InputError(
                f"{self.path} seems to be one folder too high, since it holds {file}. "
                "Set the dataset's `path` to the folder of class folders."
            )
        if splits and splits[0] and splits[0] != "train":
            raise InputError(
                f"{self.path} has a split folder, {folders[0]}, beside class folders. "
                "Put the splits inside the classes, or the classes inside the splits."
            )
        return (folders[0], splits[1] if len(folders) > 1 else _UNSPLIT) if folders else None

    def _check_layout(self, classes: list[str], skipped: list[Path]) -> None:
        if not classes:
            example = f" It holds {skipped[0]}." if skipped else ""
            raise InputError(
                f"{self.path} has no point or mesh files in class folders.{example} Arrange them "
                f"as <class>/train/<file> and <class>/test/<file>, or as <class>/<file>, with one "
                f"of these suffixes: {' '.join(sorted(formats.SUFFIXES))}"
            )
        spellings: dict[str, str] = {}
        for name in classes:
            look = " ".join(unicodedata.normalize("NFKC", name).casefold().split())
            if (other := spellings.setdefault(look, name)) != name:
                raise InputError(
                    f"{self.path} has the classes `{other}` and `{name}`, which differ only in "
                    "letter case, in spaces, or in how their letters are encoded. "
                    "Give their folders the same name, or clearly different ones."
                )

    def _split(self, sources: list[Source]) -> tuple[list[Source], list[str]]:
        """Draws test shapes from classes with no split, or from all if none has a test folder."""
        split_classes = {source.label for source in sources if source.split}
        for source in sources:
            if not source.split and source.label in split_classes:
                raise InputError(
                    f"{source.path} is in no split, though the rest of its class is. "
                    "Move it into a train or test folder."
                )
        has_test = any(source.split == "test" for source in sources)
        open_splits = {_UNSPLIT} if has_test else {_UNSPLIT, "train"}
        free = [source for source in sources if source.split in open_splits]
        names, labels = [each.name for each in free], [each.label for each in free]
        held = hold_out(names, labels, self.settings.test_fraction, "test")
        splits = {name: "test" if out else "train" for name, out in zip(names, held, strict=True)}
        notes = [f"Held out {held.sum()} of {len(free)} shapes for testing."] if free else []
        return [replace(each, split=splits.get(each.name, each.split)) for each in sources], notes


def _gaps(sources: list[Source], classes: list[str]) -> list[str]:
    """Notes on classes that cannot be learnt, or cannot be scored."""
    notes = []
    for split in ("train", "test"):
        present = {source.label for source in sources if source.split == split}
        if lacking := [name for label, name in enumerate(classes) if label not in present]:
            notes.append(f"Classes with nothing to {split} on: {', '.join(lacking)}.")
    return notes
