"""S3DIS as downloaded: v1.2, or its aligned version."""

import re
from pathlib import Path
from typing import Any

import numba
import numpy as np

from pointflow.config.datasets import S3disSettings
from pointflow.config.project import GENERATED_MARK
from pointflow.data.datasets import Source, Survey
from pointflow.data.datasets.folders import is_litter
from pointflow.data.datasets.scenes import Scenes
from pointflow.data.formats import Cloud
from pointflow.data.formats.decimals import NotANumberError, parse_numbers
from pointflow.data.formats.lines import Lines, plain
from pointflow.data.repairs import Repair
from pointflow.errors import InputError

CLASSES = (
    *("ceiling", "floor", "wall", "beam", "column", "window", "door"),
    *("table", "chair", "sofa", "bookcase", "board", "clutter"),
)

_ROOMS = 272
_AREAS = "Area_[1-6]"
_COLUMNS = 6  # x y z r g b
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0b-\x1f\x7f]")
_COPY_MARK = re.compile(r" \(\d+\)$")


class S3dis(Scenes):
    """`Area_<a>/<room>/Annotations/<class>_<i>.txt`. The whole-room files are never read."""

    def __init__(self, path: Path, **options: Any) -> None:
        self.settings = S3disSettings(**options)
        super().__init__(path, self.settings)

    def survey(self) -> Survey:
        top, test_area = self._top_folder(), f"Area_{self.settings.test_area}"
        sources = []
        for room in sorted(top.glob(f"{_AREAS}/*")):
            if room.is_dir() and not is_litter(room.name):
                area = room.parent.name
                split = "test" if area == test_area else "train"
                sources.append(
                    Source(room / "Annotations", f"{area}/{room.name}", split, group=area)
                )
        if all(source.split != "test" for source in sources):
            raise InputError(
                f"{top} has no rooms in {test_area}. Unpack the whole archive, "
                "or set the dataset's `test_area` to an area that is there."
            )
        notes = []
        if len(sources) != _ROOMS and not (top / GENERATED_MARK).exists():
            notes.append(f"S3DIS has {_ROOMS} rooms, but {top} has {len(sources)}.")
        return self.describe(sources, {name: code for code, name in enumerate(CLASSES)}, notes)

    def companions(self, source: Source) -> list[Path]:
        return []

    def read(self, source: Source, repairs: list[Repair]) -> tuple[Cloud, np.ndarray]:
        tables, labels = [], []
        for file in sorted(source.path.glob("*.txt")):
            if is_litter(file.name):
                continue
            place = f"{source.name}/Annotations/{file.name}"
            original = file.with_stem(_COPY_MARK.sub("", file.stem))
            if original != file and original.exists() and _same_bytes(original, file):
                repairs.append(Repair("Files skipped as exact copies of another", place))
                continue
            tables.append(_read_object(file, place, repairs))
            if (name := file.stem.partition("_")[0]) not in CLASSES:
                repairs.append(Repair(f"Objects named `{name}` counted as clutter", place))
                name = "clutter"
            labels.append(CLASSES.index(name))
        if not sum(map(len, tables)):
            raise InputError(f"{source.path} holds no points. Unpack the archive again.")
        sizes = [len(table) for table in tables]
        xyz, colour = np.empty((sum(sizes), 3)), np.empty((sum(sizes), 3), np.uint8)
        parts = (np.split(whole, np.cumsum(sizes[:-1], dtype=int)) for whole in (xyz, colour))
        if wild := sum(map(_unpack, tables, *parts)):
            repairs.append(Repair("Colour values clipped to between 0 and 255", source.name, wild))
        return Cloud(xyz, {"colour": colour}), np.array(labels, np.int16).repeat(sizes)

    def _top_folder(self) -> Path:
        if any(self.path.glob(_AREAS)):
            return self.path
        tops = sorted({area.parent for area in self.path.glob(f"*/{_AREAS}")})
        tops = [top for top in tops if not is_litter(top.name)]
        if len(tops) == 1:
            return tops[0]
        problem = f"holds {' and '.join(t.name for t in tops)}" if tops else "has no Area_ folders"
        raise InputError(
            f"{self.path} {problem}. Set the dataset's `path` to the one unpacked release that you "
            "want: the folder of Area_1 to Area_6."
        )


def _same_bytes(one: Path, other: Path) -> bool:
    return one.read_bytes() == other.read_bytes()


def _read_object(file: Path, place: str, repairs: list[Repair]) -> np.ndarray:
    """(N, 6) float64."""
    # The release has no padding, so zeros at the end are the mark of a broken copy.
    data = plain(file.read_bytes(), padding=b"")
    if (table := _parse(data)) is None:
        try:
            table = Lines.split(_mend(data, place, repairs)).table(_COLUMNS)
        except InputError as error:
            raise InputError(f"{file}: {error}") from None
    if not len(table):
        repairs.append(Repair("Objects with no points", place))
    return table


def _parse(data: bytes) -> np.ndarray | None:
    """The table, or None unless every line is blank or six numbers."""
    try:
        values, widths = parse_numbers(np.frombuffer(data, np.uint8), " ")
    except NotANumberError:
        return None
    return values.reshape(-1, _COLUMNS) if ((widths == _COLUMNS) | (widths == 0)).all() else None


def _mend(data: bytes, place: str, repairs: list[Repair]) -> bytes:
    """Each release has a line where a control byte stands for a space, or for a digit."""
    lines = data.split(b"\n")
    for number, line in enumerate(lines, 1):
        # More than one is damage of another kind, which the parser will refuse.
        if len(_CONTROL_BYTE.findall(line)) != 1:
            continue
        guesses = (_CONTROL_BYTE.sub(byte, line) for byte in (b" ", b"0"))
        mended = next((guess for guess in guesses if _parse(guess + b"\n") is not None), None)
        lines[number - 1] = mended or b""
        what = "Control bytes replaced" if mended else "Lines left out for a control byte"
        repairs.append(Repair(what, f"{place}, line {number}"))
    return b"\n".join(lines)


@numba.njit(cache=True, nogil=True)
def _unpack(table: np.ndarray, xyz: np.ndarray, colour: np.ndarray) -> int:
    """Returns how many colour values it clipped. One of those could pass a room off as 16-bit."""
    wild = 0
    for row in range(len(table)):
        for axis in range(3):
            xyz[row, axis], value = table[row, axis], table[row, 3 + axis]
            if not 0 <= value <= 255:
                wild, value = wild + 1, 255 * (value > 0)
            colour[row, axis] = value
    return wild
