"""McGill and SHREC2015: meshes of animals and jointed things, all of them for testing."""

import gzip
import re
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pointflow.config.articulated import ArticulatedSettings
from pointflow.config.classes import SPLITS, namesakes, plain
from pointflow.data.datasets import Source, Survey
from pointflow.data.datasets.folders import walk
from pointflow.data.datasets.shape_folders import ShapeFolders
from pointflow.data.formats import ply
from pointflow.data.shards import Row
from pointflow.errors import InputError

_RENAMED = {
    **dict.fromkeys(["four", "fourlimbs"], "quadruped"),
    **dict.fromkeys(["bird1", "bird2"], "bird"),
    **dict.fromkeys(["dog1", "dog2"], "dog"),
    "glasses": "spectacle",
    "teddybears": "teddy",
}
_UNPACK = "Unpack the download again."


class _TestShapes(ShapeFolders):
    split: str  # whose spelling the classes take

    def __init__(self, path: Path, **options: Any) -> None:
        super().__init__(path, **ArticulatedSettings(**options).resolved())

    def _survey_of(self, found: dict[Path, str], notes: list[str]) -> Survey:
        """`found` has each file's class, as the dataset spells it."""
        names = {raw: _RENAMED.get(plain(raw), plain(raw)) for raw in set(found.values())}
        spelt = dict(namesakes(names.values(), SPLITS[self.split].split()))
        names = {raw: spelt.get(name, name) for raw, name in names.items()}
        classes = sorted(set(names.values()))
        sources = [
            Source(file, file.relative_to(self.path).as_posix(), "test", classes.index(names[raw]))
            for file, raw in found.items()
        ]
        return self.describe(sources, classes, notes)


class McGill(_TestShapes):
    """Folders named `<class>Ply`, at any depth, of PLY files that may be gzipped."""

    split = "mcgill"

    def survey(self) -> Survey:
        files = list(walk(self.path))
        present, found = set(files), {}
        for file in files:
            folders = file.relative_to(self.path).parts[:-1]
            named = [name[:-3] for name in folders if re.fullmatch(r"(?i).+ply", name)]
            unpacked = file.suffix.lower() == ".gz" and file.with_suffix("") in present
            if named and file.name.lower().endswith((".ply", ".ply.gz")) and not unpacked:
                found[file] = named[-1]
        if not found:
            raise InputError(
                f"{self.path} has no meshes in folders such as antsPly. "
                "Download the archives of PLY files, and unpack them there."
            )
        notes = []
        if skipped := [file.relative_to(self.path) for file in files if file not in found]:
            notes.append(
                f"Skipped {len(skipped)} that are packed copies, or not meshes in a class "
                f"folder, such as {skipped[0]}."
            )
        return self._survey_of(found, notes)

    def rows(self, source: Source) -> Iterable[Row]:
        if source.path.suffix.lower() != ".gz":
            return super().rows(source)
        try:
            cloud = ply.parse(gzip.decompress(source.path.read_bytes()))
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(f"{source.path} cannot be unpacked: {error}. {_UNPACK}") from None
        except InputError as error:
            raise InputError(f"{source.path}: {error}") from None
        return [self.row(source, cloud, self.settings.up)]


class Shrec2015(_TestShapes):
    """The non-rigid track: `T<id>.off`, and test.cla, which lists each class's ids."""

    split = "shrec2015"

    def survey(self) -> Survey:
        files = list(walk(self.path))
        listing = next((file for file in files if file.name.lower() == "test.cla"), None)
        if listing is None:
            raise InputError(
                f"{self.path} has no test.cla, which holds the labels. "
                "Unpack SHREC15_Non-rigid_ToolKit there, beside SHREC15NonRigidTestDB."
            )
        meshes: dict[int, Path] = {}
        for file in files:
            named = re.fullmatch(r"(?i)t(\d+)\.off", file.name)
            if named and (other := meshes.setdefault(int(named[1]), file)) != file:
                raise InputError(f"{other} and {file} have the same number. Keep one.")
        labels = _read_classes(listing)
        if missing := sorted(labels.keys() - meshes.keys()):
            raise InputError(
                f"{listing} lists {len(missing)} meshes that {self.path} lacks, "
                f"such as T{missing[0]}.off. {_UNPACK}"
            )
        notes = []
        if unlisted := sorted(meshes.keys() - labels.keys()):
            notes.append(f"Skipped {len(unlisted)} not in test.cla, such as T{unlisted[0]}.off.")
        return self._survey_of({meshes[id_]: labels[id_] for id_ in sorted(labels)}, notes)


def _read_classes(path: Path) -> dict[int, str]:
    """Each mesh's class, from a file in the Princeton Shape Benchmark's format."""
    text = path.read_text("utf-8-sig", errors="replace")
    lines = [(at, line.split()) for at, line in enumerate(text.splitlines(), 1) if line.strip()]
    labels: dict[int, str] = {}
    name, declared = "", 0
    for at, fields in lines[2:]:
        if len(fields) == 3 and fields[2].isdecimal() and len(labels) == declared:
            name, declared = fields[0], declared + int(fields[2])
        elif len(fields) == 1 and fields[0].isdecimal() and len(labels) < declared:
            if int(fields[0]) in labels:
                raise InputError(f"{path}, line {at}: {fields[0]} is listed twice. {_UNPACK}")
            labels[int(fields[0])] = name
        else:
            due = f"an id of {name}" if len(labels) < declared else "a class, its parent and count"
            raise InputError(f"{path}, line {at}: expected {due}. {_UNPACK}")
    if not labels or len(labels) != declared or lines[1][1][-1] != str(declared):
        raise InputError(f"{path} lists {len(labels)} meshes, not what it declares. {_UNPACK}")
    return labels
