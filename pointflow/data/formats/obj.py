"""Wavefront OBJ: the vertices and faces of all its objects, as one mesh."""

import re

import numpy as np

from pointflow.data.formats.cloud import AXES, COLOUR, NORMAL, Cloud, assemble, name_columns
from pointflow.data.formats.lines import Lines, plain
from pointflow.data.formats.polygons import Polygons

_CONTINUED_FACE = re.compile(rb"^f(.*\\\n)+.*", re.MULTILINE)


def parse(data: bytes) -> Cloud:
    lines = Lines.split(_CONTINUED_FACE.sub(_join, plain(data)) if b"\\" in data else data)
    vertices, normals, faces = lines.after("v"), lines.after("vn"), lines.after("f")
    table = vertices.table()
    fields = name_columns(table, AXES + COLOUR if table.shape[1] >= 6 else AXES)

    # A corner is written v, v/vt, v//vn or v/vt/vn.
    corners, sizes = faces.replace(r"([^\s/])/\S*", r"\1").ragged()
    if len(normals) == len(vertices):
        normal_corners, _ = faces.replace(r"\S*/\S*/(\S)|([^\s/])/\S*", r"\1\2").ragged()
        # Otherwise the normals belong to corners, and no vertex has just one.
        if np.array_equal(normal_corners, corners):
            fields += name_columns(normals.table(3), NORMAL)

    # Indices count from 1, or back from the last vertex above the face.
    above = np.searchsorted(vertices.numbers, faces.numbers).repeat(sizes)
    corners = np.where(corners < 0, corners + above, corners - 1)
    return assemble(fields, Polygons.packed(corners, sizes).triangulate(len(table), faces.place))


def _join(face: re.Match[bytes]) -> bytes:
    """One line, then blank ones so that later lines keep their numbers."""
    return face[0].replace(b"\\\n", b" ") + b"\n" * face[0].count(b"\n")
