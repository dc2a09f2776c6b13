"""Stanford PLY, as text or in either byte order: the vertices and, if there are any, the faces."""

import re
from dataclasses import dataclass, field

import numba
import numpy as np

from pointflow.data.formats.cloud import Cloud, Field, assemble
from pointflow.data.formats.damage import PADDING, check_declared, check_room, damaged
from pointflow.data.formats.lines import Lines, plain
from pointflow.data.formats.polygons import Polygons
from pointflow.errors import InputError

_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
_INTEGERS = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
_INTEGERS |= {f"{u}int{8 * size}": f"{u or 'i'}{size}" for u in ("", "u") for size in (1, 2, 4, 8)}
TYPES = _INTEGERS | {"float": "f4", "double": "f8", "float32": "f4", "float64": "f8"}
_CORNERS = ("vertex_indices", "vertex_index")
_CRS = re.compile(rb"[\r\n]comment crs ([^\r\n]+)")


@dataclass(frozen=True)
class _Property:
    name: str
    line: int
    dtype: np.dtype
    length: np.dtype | None = None
    """For a list, the type of the count that precedes its items."""


@dataclass
class _Element:
    """A table that the header declares, and then what was read of it."""

    name: str
    count: int
    properties: list[_Property] = field(default_factory=list)
    scalars: list[Field] = field(default_factory=list)
    polygons: Polygons | None = None
    lines: Lines | None = None
    """Its rows, in a text file."""
    ends: np.ndarray | None = None
    """Where each of its rows ends, in a binary file."""

    @property
    def shortest_row(self) -> int:
        return sum((prop.length or prop.dtype).itemsize for prop in self.properties)

    def check_count(self, present: int) -> None:
        check_declared(self.count, present, f"{self.name} rows")


def count(head: bytes, size: int) -> int | None:
    header, order, elements = _header(head)
    room = size - len(header)
    for element in elements.values():
        least = len(element.properties) if order == "=" else element.shortest_row
        check_room(element.count, least, room, f"{element.name} rows")
        room -= element.count * least
    return elements["vertex"].count if "vertex" in elements else None


def parse(data: bytes) -> Cloud:
    header, _, elements = load(data)
    crs = match[1].decode(errors="replace") if (match := _CRS.search(header)) else None
    vertices, faces = (elements.get(name, _Element(name, 0)) for name in ("vertex", "face"))
    if "tristrips" in elements or (faces.count and faces.polygons is None):
        raise InputError("the faces are not lists named vertex_indices. Export plain polygons.")
    if faces.polygons is None:
        return assemble(vertices.scalars, crs=crs)
    place = [faces.lines.place] if faces.lines else []
    return assemble(vertices.scalars, faces.polygons.triangulate(vertices.count, *place), crs)


def load(data: bytes) -> tuple[bytes, str, dict[str, _Element]]:
    """The header's bytes, NumPy's mark for the byte order ("=" for text), and the elements."""
    header, order, elements = _header(data)
    if order == "=":
        _read_text(elements, Lines.split(data[len(header) :], plain(header).count(b"\n") + 1))
    else:
        _read_binary(elements, data, len(header))
    return header, order, elements


def _header(data: bytes) -> tuple[bytes, str, dict[str, _Element]]:
    if not (end := re.search(rb"[\r\n]end_header[ \t]*(\r\n|\n|\r)", data)):
        raise damaged("the PLY header has no 'end_header' line")
    lines = Lines.split(header := data[: end.end()])
    order, element = "", None
    elements: dict[str, _Element] = {}
    for row in range(len(lines) - 1):
        spelt, number = lines.string(row).split(), lines.numbers[row]
        match [word.lower() for word in spelt]:
            case ["ply"] | ["comment" | "obj_info", *_]:
                pass
            case ["format", name, _] if name in _ORDERS and not order:
                order = _ORDERS[name]
            case ["element", name, count] if (
                order and name not in elements and re.fullmatch("[0-9]{1,18}", count)
            ):
                element = elements[name] = _Element(name, int(count))
            case ["property", "list", length, kind, _] if (
                element and length in _INTEGERS and kind in TYPES
            ):
                element.properties.append(
                    _Property(spelt[-1], number, _dtype(kind, order), _dtype(length, order))
                )
            case ["property", kind, *words] if element and kind in TYPES and words:
                element.properties.append(
                    _Property(" ".join(spelt[2:]), number, _dtype(kind, order))
                )
            case _:
                raise damaged(
                    f"{lines.place(row)}: {lines.string(row)[:60]!r} is not valid in a PLY header"
                )
    if not order:
        raise damaged("the PLY header has no 'format' line")
    return header, order, {name: each for name, each in elements.items() if each.properties}


def _dtype(name: str, order: str) -> np.dtype:
    return np.dtype(order + TYPES[name])


def _read_text(elements: dict[str, _Element], body: Lines) -> None:
    check_declared(sum(element.count for element in elements.values()), len(body), "lines of data")
    for element in elements.values():
        element.lines = lines = body[: element.count]
        body = body[element.count :]
        values, widths = lines.ragged()
        starts = widths.cumsum() - widths
        used = np.zeros(len(lines))
        columns = []
        for prop in element.properties:
            # A short line yields its last value again, until the widths are checked below.
            at = starts + np.fmin(used, widths - 1).astype(np.int64)
            columns.append((prop, at, values[at]))
            used += 1 if prop.length is None else 1 + np.maximum(values[at], 0)
        lines.check_widths(widths, used)
        for prop, at, column in columns:
            if prop.length is None:
                element.scalars.append((prop.name, lines.cast(column, prop.dtype, prop.name)))
            elif prop.name.lower() in _CORNERS:
                element.polygons = Polygons(values, at + 1, column)


def _read_binary(elements: dict[str, _Element], data: bytes, at: int) -> None:
    for element in elements.values():
        shortest_row = element.shortest_row
        element.check_count(min(element.count, (len(data) - at) // shortest_row))
        if any(prop.length for prop in element.properties):
            at = _read_ragged(element, data, at)
            continue
        stop = at + element.count * shortest_row
        element.ends = np.arange(at, stop, shortest_row) + shortest_row
        for prop in element.properties:
            column = _at_every_byte(data, prop.dtype)[at:stop:shortest_row]
            element.scalars.append((prop.name, column))
            at += prop.dtype.itemsize
        at = stop
    if data[at:].strip(PADDING):
        raise damaged(f"{len(data) - at:,} bytes follow the data that the header declares")


def _read_ragged(element: _Element, data: bytes, at: int) -> int:
    """Reads binary rows that hold lists, and returns where they end."""
    layout = [(p.length.itemsize if p.length else 0, p.dtype.itemsize) for p in element.properties]
    big_endian = any(prop.length and prop.length.str[0] == ">" for prop in element.properties)
    raw = np.frombuffer(data, np.uint8)
    places, lengths, at = _locate(raw, at, element.count, np.array(layout), big_endian)
    element.check_count(places.shape[1])
    element.ends = places[-1] + lengths[-1] * element.properties[-1].dtype.itemsize
    for prop, starts, sizes in zip(element.properties, places, lengths, strict=True):
        values = _at_every_byte(data, prop.dtype)
        if prop.length is None:
            element.scalars.append((prop.name, values[starts]))
        elif prop.name.lower() in _CORNERS:
            within = np.arange(sizes.sum()) - (sizes.cumsum() - sizes).repeat(sizes)
            corners = values[starts.repeat(sizes) + within * prop.dtype.itemsize]
            element.polygons = Polygons.packed(corners, sizes)
    return at


def _at_every_byte(data: bytes, dtype: np.dtype) -> np.ndarray:
    """A view whose item `i` is the value that starts at byte `i`."""
    return np.ndarray(len(data) - dtype.itemsize + 1, dtype, data, strides=1)


@numba.njit(cache=True, nogil=True)
def _locate(
    data: np.ndarray, at: int, count: int, layout: np.ndarray, big_endian: bool
) -> tuple[np.ndarray, np.ndarray, int]:
    """Each property's first item and item count, (properties, whole rows), and where the rows end.

    `layout` has, for each property, the bytes of a list's count (0 for a scalar) and of an item.
    """
    places = np.empty((len(layout), count), np.int64)
    lengths = np.empty_like(places)
    for row in range(count):
        for prop in range(len(layout)):
            length_bytes, item_bytes = layout[prop]
            items = 0 if length_bytes else 1
            if at + length_bytes <= len(data):
                for byte in range(length_bytes):
                    digit = data[at + (byte if big_endian else length_bytes - 1 - byte)]
                    items = min(items * 256 + digit, len(data))  # The cap prevents overflow.
            places[prop, row], lengths[prop, row] = at + length_bytes, items
            at += length_bytes + items * item_bytes
            if at > len(data):
                return places[:, :row], lengths[:, :row], at
    return places[:, :count], lengths[:, :count], at
