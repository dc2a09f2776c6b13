"""Geomview's OFF: a keyword, the counts, a line per vertex and a line per face."""

import re

import numpy as np

from pointflow.data.formats.cloud import AXES, COLOUR, NORMAL, Cloud, assemble, name_columns
from pointflow.data.formats.damage import check_declared, check_room
from pointflow.data.formats.lines import SHORTEST_POINT, Lines
from pointflow.data.formats.polygons import Polygons
from pointflow.errors import InputError

# The space after the keyword is optional because much of ModelNet40 begins like `OFF1046 900 0`.
_HEADER = re.compile(r"(C?N?)OFF\s*(\d{1,18})\s+(\d{1,18})(?:\s+\d+)?", re.ASCII | re.I)
_LONGEST_HEADER = 2**16  # Bytes, with any comments.


def count(head: bytes, size: int) -> int:
    _, vertex_count, face_count, _ = _header(Lines.split(head[:_LONGEST_HEADER]))
    check_room(vertex_count + face_count, SHORTEST_POINT, size, "vertices and faces")
    return vertex_count


def parse(data: bytes) -> Cloud:
    kind, vertex_count, face_count, body = _header(Lines.split(data))
    check_declared(vertex_count + face_count, len(body), "lines of vertices and faces")
    names = AXES + (NORMAL if "N" in kind else ()) + ((*COLOUR, "alpha") if "C" in kind else ())
    vertices = body[:vertex_count].table()
    return assemble(name_columns(vertices, names), _triangles(body[vertex_count:], vertex_count))


def _header(lines: Lines) -> tuple[str, int, int, Lines]:
    """The keyword's prefix, the vertex and face counts, and the lines that follow."""
    words = []
    for row in range(min(2, len(lines))):
        words.append(lines.string(row))
        if match := _HEADER.fullmatch(" ".join(words)):
            return match[1].upper(), int(match[2]), int(match[3]), lines[row + 1 :]
    raise InputError(
        "the header is not OFF, COFF or NOFF and then the vertex, face and edge counts "
        f"(found: {' '.join(words)[:40]!r}). Export the mesh again as text OFF."
    )


def _triangles(faces: Lines, vertex_count: int) -> np.ndarray | None:
    values, widths = faces.ragged()
    starts = widths.cumsum() - widths
    sizes = values[starts]
    # What follows the corners is the face's colour.
    faces.check_widths(widths, np.maximum(widths, sizes + 1))
    return Polygons(values, starts + 1, sizes).triangulate(vertex_count, faces.place)
