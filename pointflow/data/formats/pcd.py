"""The Point Cloud Library's PCD: ascii, binary or binary_compressed."""

import re
from dataclasses import dataclass

import numpy as np

from pointflow.data.formats import lzf
from pointflow.data.formats.cloud import COLOUR, Cloud, Field, assemble
from pointflow.data.formats.damage import (
    check_declared,
    check_fits_memory,
    check_records,
    check_room,
    damaged,
)
from pointflow.data.formats.lines import SHORTEST_POINT, Lines, plain

_TYPES = {"f4", "f8"} | {f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)}
_LAST_LINE = re.compile(rb"[\r\n]DATA[ \t]+(ascii|binary|binary_compressed)[ \t]*(\r\n|\n|\r)")


@dataclass(frozen=True)
class _Column:
    name: str
    dtype: np.dtype
    count: int

    @property
    def size(self) -> int:
        return self.count * self.dtype.itemsize


@dataclass(frozen=True)
class Header:
    text: bytes
    encoding: str
    columns: list[_Column]
    points: int

    @classmethod
    def of(cls, data: bytes) -> "Header":
        if not (end := _LAST_LINE.search(data)):
            raise damaged("the PCD header has no DATA line of ascii, binary or binary_compressed")
        text = data[: end.end()]
        return cls(text, end[1].decode(), *_entries(Lines.split(text)))

    @property
    def row_size(self) -> int:
        return sum(column.size for column in self.columns)

    def lines(self, data: bytes) -> Lines:
        """Those of the points, in the ascii encoding."""
        return Lines.split(data[len(self.text) :], plain(self.text).count(b"\n") + 1)


def count(head: bytes, size: int) -> int:
    header = Header.of(head)
    room = size - len(header.text)
    if header.encoding == "binary_compressed":
        _packed_size(head[len(header.text) :], room, header)
    else:
        least = header.row_size if header.encoding == "binary" else SHORTEST_POINT
        check_room(header.points, least, room, "points")
    return header.points


def parse(data: bytes) -> Cloud:
    header = Header.of(data)
    columns = header.columns
    if header.encoding == "ascii":
        arrays = _ascii(header.lines(data), columns, header.points)
    elif header.encoding == "binary":
        arrays = _binary(data[len(header.text) :], columns, header.points)
    else:
        arrays = _compressed(data[len(header.text) :], header)
    return assemble(field for pair in zip(columns, arrays, strict=True) for field in _fields(*pair))


def _entries(lines: Lines) -> tuple[list[_Column], int]:
    """The columns, and the number of points."""
    rows = (lines.string(row).split() for row in range(len(lines)))
    entries = {row[0].lower(): row[1:] for row in rows if row}
    names = entries.get("fields", [])

    def entry(key: str, pattern: str, length: int) -> list[str]:
        words = [word.lower() for word in entries.get(key, [])]
        if not words or len(words) != length or not all(re.fullmatch(pattern, w) for w in words):
            raise damaged(f"the PCD header's {key.upper()} line is missing or not valid")
        return words

    entry("fields", r"\S+", len(names))
    entries.setdefault("count", ["1"] * len(names))
    entries.setdefault("height", ["1"])
    kinds, sizes = entry("type", "[fiu]", len(names)), entry("size", "[1248]", len(names))
    counts = entry("count", "[1-9][0-9]{0,5}", len(names))
    columns = []
    for name, kind, size, count in zip(names, kinds, sizes, counts, strict=True):
        if kind + size not in _TYPES:
            raise damaged(f"field {name!r} is a float of SIZE {size}")
        columns.append(_Column(name, np.dtype(f"<{kind}{size}"), int(count)))

    def integer(key: str) -> int:
        return int(entry(key, "[0-9]{1,18}", 1)[0])

    points = integer("points") if "points" in entries else integer("width") * integer("height")
    if not points:
        raise damaged("the PCD header declares no points")
    return columns, points


def _ascii(lines: Lines, columns: list[_Column], points: int) -> list[np.ndarray]:
    check_declared(points, len(lines), "points")
    ends = np.cumsum([column.count for column in columns])
    parts = np.split(lines.table(int(ends[-1])), ends[:-1], axis=1)
    return [lines.cast(part, c.dtype, c.name) for c, part in zip(columns, parts, strict=True)]


def _binary(body: bytes, columns: list[_Column], points: int) -> list[np.ndarray]:
    """Stored point by point."""
    ends = np.cumsum([column.size for column in columns])
    size = int(ends[-1])
    check_records(points, size, body, "points")
    parts = np.split(np.frombuffer(body, np.uint8, points * size).reshape(-1, size), ends[:-1], 1)
    return [part.view(column.dtype) for column, part in zip(columns, parts, strict=True)]


def _packed_size(body: bytes, room: int, header: Header) -> int:
    """Compressed data begin with their size, and the size that they expand to."""
    if len(body) < 8:
        raise damaged("the compressed data are missing")
    packed_size, size = np.frombuffer(body, "<u4", 2).tolist()
    check_room(packed_size, 1, room - 8, "compressed bytes")
    check_declared(header.points * header.row_size, size, "bytes of points")
    return packed_size


def _compressed(body: bytes, header: Header) -> list[np.ndarray]:
    """Stored column by column."""
    columns, points = header.columns, header.points
    packed = body[8 : 8 + _packed_size(body, len(body), header)]
    ends = np.cumsum([column.size * points for column in columns])
    check_fits_memory(size := points * header.row_size)
    parts = np.split(np.frombuffer(lzf.decompress(packed, size), np.uint8), ends[:-1])
    return [part.view(c.dtype).reshape(points, -1) for c, part in zip(columns, parts, strict=True)]


def _fields(column: _Column, values: np.ndarray) -> list[Field]:
    """What one column's (points, count) values stand for."""
    if column.name == "_":  # Padding.
        return []
    if column.name.lower() in ("rgb", "rgba") and column.count == 1 and column.size == 4:
        # Four bytes, whether the header calls them an integer or a float.
        blue, green, red, alpha = values.astype(column.dtype).view(np.uint8).T
        colour = list(zip(COLOUR, (red, green, blue), strict=True))
        return [*colour, ("alpha", alpha)] if column.name.lower() == "rgba" else colour
    return [(column.name, values[:, 0] if column.count == 1 else values)]
