"""A point per line: XYZ, PTS, TXT and CSV, below optional titles, column names and a count."""

import io
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from pointflow.data.formats.cloud import AXES, COLOUR, Cloud, Field, assemble, name_columns
from pointflow.data.formats.damage import check_declared, check_room
from pointflow.data.formats.lines import COMMENT, SHORTEST_POINT, Lines, plain
from pointflow.errors import InputError

_NUMBER = re.compile(r"[-+]?([.,]?\d[\d.,]*(e[-+]?\d+)?|nan|inf(inity)?)", re.I)
_COUNT = re.compile(r"(\d{1,18})[\s,;|]*", re.ASCII)
_UNIT = re.compile(r"\([^()]*\)|\[[^\[\]]*\]")
_HEADING_LINES = 1000  # Past these, a large file of something else is refused at once.
_WORD_COLUMNS = 100  # Columns searched for words: the patterns grow with the place.
_SURVEY_AXES = {"easting": "x", "northing": "y", "elevation": "z"}
_PTS_COLUMNS = {4: ["intensity"], 6: [*COLOUR], 7: ["intensity", *COLOUR]}  # By the row's width.


@dataclass(frozen=True)
class Heading:
    """A line above the points: a title, a comment or the names of the columns."""

    number: int
    text: str
    is_comment: bool

    @property
    def separator(self) -> str:
        return _separator(self._words)

    @property
    def names(self) -> list[str]:
        names = _cells(self._words.lower())
        return names if "x" in names else [_SURVEY_AXES.get(name, name) for name in names]

    @property
    def names_axes(self) -> bool:
        return set(AXES) <= set(self.names)

    @property
    def _words(self) -> str:
        text = self.text.lstrip("#/ ").rpartition(": ")[2] if self.is_comment else self.text
        return _UNIT.sub("", text)


@dataclass(frozen=True)
class Table:
    """A file's columns, and how it lays them out."""

    fields: list[Field]
    numbers: np.ndarray
    """Each point's line."""
    headings: int
    """How many lines come before the points, or their count."""
    header: Heading | None
    separator: str
    decimal_mark: str


def count(head: bytes, size: int) -> None:
    """Checks the first count line. There may be more, so it does not give the total."""
    head = plain(head)
    skipped = len(_headings(head))
    lines = list(islice(io.BytesIO(head), skipped, skipped + 2))
    if head[:5].lower() == b"ncols":
        raise InputError("this is an ESRI grid of heights. Export its cells as x y z rows.")
    if len(lines) > 1 and (declared := _COUNT.fullmatch(lines[0].decode(errors="replace").strip())):
        check_room(int(declared[1]), SHORTEST_POINT, size, "points")


def read(path: Path) -> Cloud:
    return assemble(load(path.read_bytes(), path.suffix).fields)


def load(data: bytes, suffix: str) -> Table:
    data = plain(data)
    headings = _headings(data)
    lines = Lines.split(data)
    lines = lines[int(np.searchsorted(lines.numbers, len(headings), side="right")) :]
    if not len(lines) or "\0" in lines.string(0):
        raise InputError("no line holds a point. Save the file as UTF-8, with x y z on each line.")

    counted = len(lines) > 1 and bool(_COUNT.fullmatch(lines.string(0)))
    header = next((h for h in reversed(headings) if h.names_axes and not h.is_comment), None)
    first = lines.string(1 if counted else 0)
    # A header is the surer guide, since a point's row may hold free text.
    guides = [header.text, first] if header else [first]
    separator = next((s for s in map(_separator, guides) if s != " " and s in first), " ")

    if pc.starts_with(lines.text, separator).true_count:
        lines = lines.without(r"^[\s,;|]*$")  # A spreadsheet's empty rows.
    if b'"' in data:
        lines = lines.replace(rf'"([^"{separator}\n]*)"', r"\1")
    words: dict[int, np.ndarray] = {}
    if header and not counted:
        lines, words = _set_words_aside(lines, header.names, separator)
    mark = "," if separator != "," and b"," in data and _has_decimal_commas(lines) else "."
    if mark == ",":
        lines = lines.replace(",", ".")
    if counted:
        values, numbers = _scans(lines, separator)
    else:
        values, numbers = lines.table(separator=separator), lines.numbers
    header = _header([header] if header else headings, values.shape[1])
    names = header.names if header else _usual_names(values, counted and suffix.lower() == ".pts")
    fields = [
        (name, words.get(i, each)) for i, (name, each) in enumerate(name_columns(values, names))
    ]
    return Table(fields, numbers, len(headings), header, separator, mark)


def _separator(line: str) -> str:
    """The comma comes last, because beside any other separator it is a decimal mark."""
    for separator in ";|":
        if separator in line:
            return separator
    if "\t" in line and not re.search(r"\d +[-+.\d]|,\t", line) and len(line.split("\t")) >= 3:
        return "\t"
    return "," if "," in line and not re.search(r"\d\s+[-+.\d]", line) else " "


def _cells(line: str) -> list[str]:
    separator = _separator(line)
    cells = line.split() if separator == " " else line.rstrip(separator).split(separator)
    return [cell.strip(' \t"') for cell in cells]


def _headings(data: bytes) -> list[Heading]:
    """Everything above the first line that is meant as numbers, even if it has a slip in it."""
    headings = []
    named = False
    for number, line in enumerate(islice(io.BytesIO(data), _HEADING_LINES), 1):
        is_comment = line.lstrip().startswith(b"//") or bool(COMMENT.match(line.lstrip()))
        text = (line if is_comment else COMMENT.sub(b"", line)).decode(errors="replace")
        numeric = [bool(_NUMBER.fullmatch(cell)) for cell in _cells(text.strip()) if cell]
        heading = Heading(number, text.strip(" \n"), is_comment)
        if numeric and not is_comment:
            if not heading.names_axes and (named or numeric[0] or sum(numeric) > len(numeric) / 2):
                break
            named = heading.names_axes
        headings.append(heading if numeric else Heading(number, "", is_comment=True))
    return headings


def _header(headings: list[Heading], width: int) -> Heading | None:
    """The heading that names the columns, if one does."""
    for heading in reversed(headings):
        names = heading.names
        if heading.names_axes and len(names) == width:
            return heading
        if heading.names_axes and not (heading.is_comment and tuple(names[:3]) == AXES):
            raise InputError(
                f"line {heading.number} names {len(names)} columns but the points have {width}. "
                "Give each column one name, with the same separator as the numbers."
            )
        if len(names) == width and not heading.is_comment:
            raise InputError(
                f"line {heading.number}, {heading.text[:60]!r}, has a word for each column but no "
                "x, y and z. If it is a header, give the coordinates those names. If it is a "
                "title, put # before it."
            )
    return None


def _usual_names(values: np.ndarray, is_pts: bool) -> list[str]:
    """Without a header, only PTS has a convention for what follows x, y and z."""
    names = _PTS_COLUMNS.get(values.shape[1], []) if is_pts else []
    if COLOUR[0] in names and not np.array_equal(values[:, -3:], values[:, -3:].astype(np.uint8)):
        return [*AXES]
    return [*AXES, *names]


def _scans(lines: Lines, separator: str) -> tuple[np.ndarray, np.ndarray]:
    """The points and their lines, where, as in PTS, each run follows a line with its count."""
    tables: list[np.ndarray] = []
    numbers = [lines.numbers[:0]]
    while len(lines):
        count = _COUNT.fullmatch(lines.string(0))
        if not count:
            raise InputError(
                f"{lines.place(0)}: more points follow than the count above them declares. "
                "Correct the count, or remove its line."
            )
        size = int(count[1])
        scan, lines = lines[1 : 1 + size], lines[1 + size :]
        check_declared(size, len(scan), "points")
        if size:
            tables.append(scan.table(tables[0].shape[1] if tables else None, separator))
            numbers.append(scan.numbers)
    return np.vstack(tables or [np.empty((0, 3))]), np.concatenate(numbers)


def _set_words_aside(
    lines: Lines, names: list[str], separator: str
) -> tuple[Lines, dict[int, np.ndarray]]:
    """Takes out the columns that hold no number at all, by their place, and leaves zeros there."""
    cell, gap = rf'(?:"[^"\n]*"|[^{separator}\n])*', re.escape(separator)
    if separator == " ":
        cell, gap = r'(?:"[^"\n]*"|\S)+', r"[ \t]+"

    def cells(rows: Lines, pattern: str) -> list[str]:
        rows = rows.replace(pattern + ".*", r"\2")
        return [rows.string(row).strip('"') for row in range(len(rows))]

    first = _cells(lines.string(0)) if len(lines) else []
    if len(first) == len(names) and all(map(_NUMBER.fullmatch, first)):
        return lines, {}
    words = {}
    for column, name in enumerate(names[:_WORD_COLUMNS]):
        pattern = rf"^( *(?:{cell}{gap}){{{column}}})({cell})"
        if name in AXES or any(map(_NUMBER.fullmatch, cells(lines[:1], pattern))):
            continue
        if not any(map(_NUMBER.fullmatch, found := cells(lines, pattern))):
            words[column] = np.array(found, str)
            lines = lines.replace(pattern, r"\10")
    return lines, words


def _has_decimal_commas(lines: Lines) -> bool:
    """Whether 1.5 is written 1,5. Commas that could be marking thousands are refused."""
    commas = lines.without("^[^,]*$")
    if not len(commas):
        return False
    ungrouped = commas.replace(r"\b[1-9]\d{0,2}(,\d{3})+\b", "").without("^[^,]*$")
    if not len(ungrouped) or len(lines.without("^[^.]*$")):
        raise InputError(
            f"{commas.place(0)}, {commas.string(0)[:60]!r}: the commas could mark decimals or "
            "thousands. Save the numbers with a decimal point and no thousands mark."
        )
    return True
