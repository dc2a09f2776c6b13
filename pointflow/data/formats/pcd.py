"""The Point Cloud Library's PCD: ascii, binary or binary_compressed."""

import re
from dataclasses import dataclass

import numpy as np

from pointflow.data.formats import lzf
from pointflow.data.formats.cloud import COLOUR, Cloud, Field, assemble
from pointflow.data.formats.damage import check_declared, damaged
from pointflow.data.formats.lines import Lines, plain

_TYPES = {"f4", "f8"} | {f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)}


@dataclass(frozen=True)
class _Column:
    name: str
    dtype: np.dtype
    count: int

    @property
    def size(self) -> int:
        return self.count * self.dtype.itemsize


def parse(data: bytes) -> Cloud:
    end = re.search(rb"[\r\n]DATA[ \t]+(ascii|binary|binary_compressed)[ \t]*(\r\n|\n|\r)", data)
    if not end:
        raise damaged("the PCD header has no DATA line of ascii, binary or binary_compressed")
    header, body = data[: end.end()], data[end.end() :]
    columns, points = _header(Lines.split(header))
    if end[1] == b"ascii":
        arrays = _ascii(Lines.split(body, plain(header).count(b"\n") + 1), columns, points)
    elif end[1] == b"binary":
        arrays = _binary(body, columns, points)
    else:
        arrays = _compressed(body, columns, points)
    return assemble(field for pair in zip(columns, arrays, strict=True) for field in _fields(*pair))


def _header(lines: Lines) -> tuple[list[_Column], int]:
    """The columns, and the number of points."""
    rows = (lines.string(row).lower().split() for row in range(len(lines)))
    entries = {row[0]: row[1:] for row in rows if row}
    names = entries.get("fields", [])

    def entry(key: str, pattern: str, length: int) -> list[str]:
        words = entries.get(key, [])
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
    # PCL pads its files with zeros.
    padded = len(body) >= points * size and not body[points * size :].strip(b"\0\r\n")
    check_declared(points, points if padded else len(body) // size, "points")
    parts = np.split(np.frombuffer(body, np.uint8, points * size).reshape(-1, size), ends[:-1], 1)
    return [part.view(column.dtype) for column, part in zip(columns, parts, strict=True)]


def _compressed(body: bytes, columns: list[_Column], points: int) -> list[np.ndarray]:
    """Stored column by column, after the compressed and the full size."""
    if len(body) < 8:
        raise damaged("the compressed data are missing")
    packed_size, size = np.frombuffer(body, "<u4", 2).tolist()
    packed = body[8 : 8 + packed_size]
    check_declared(packed_size, len(packed), "compressed bytes")
    check_declared(points * sum(column.size for column in columns), size, "bytes of points")
    ends = np.cumsum([column.size * points for column in columns])
    parts = np.split(np.frombuffer(lzf.decompress(packed, size), np.uint8), ends[:-1])
    return [part.view(c.dtype).reshape(points, -1) for c, part in zip(columns, parts, strict=True)]


def _fields(column: _Column, values: np.ndarray) -> list[Field]:
    """What one column's (points, count) values stand for."""
    if column.name == "_":  # Padding.
        return []
    if column.name in ("rgb", "rgba") and column.count == 1 and column.size == 4:
        # Four bytes, whether the header calls them an integer or a float.
        blue, green, red, alpha = values.astype(column.dtype).view(np.uint8).T
        colour = list(zip(COLOUR, (red, green, blue), strict=True))
        return [*colour, ("alpha", alpha)] if column.name == "rgba" else colour
    return [(column.name, values[:, 0] if column.count == 1 else values)]
