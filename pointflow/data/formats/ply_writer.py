"""Labelled PLY: the same file with two more vertex properties, or a new one from another format."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from pointflow.data.formats import ply, splicing
from pointflow.data.formats.cloud import AXES, COLOUR, NORMAL, Cloud, Field
from pointflow.data.formats.labels import Labels

_NAMES = {code: name for name, code in reversed(ply.TYPES.items())}
_PARTS = {"normal": NORMAL, "colour": COLOUR}


def write(source: Path, out: BinaryIO, labels: Labels) -> None:
    data = source.read_bytes()
    header, order, elements = ply.load(data)
    vertices, lines = elements["vertex"], header.splitlines(keepends=True)
    kept, added = labels.beside([prop.name for prop in vertices.properties])
    for prop, name in zip(vertices.properties, kept, strict=True):
        if name != prop.name:
            before, _, after = lines[prop.line - 1].rpartition(prop.name.encode())
            lines[prop.line - 1] = before + name.encode() + after
    last = vertices.properties[-1].line
    lines[last:last] = [line.encode() + splicing.newline(lines[0]) for line in _properties(added)]
    out.write(b"".join(lines))
    if vertices.lines:
        ends, additions = splicing.line_ends(data, vertices.lines), splicing.as_text(added)
    else:
        ends, additions = np.asarray(vertices.ends), splicing.as_binary(added, order)
    splicing.splice(out, data, len(header), ends, additions)


def convert(cloud: Cloud, out: BinaryIO, labels: Labels) -> None:
    fields = list(zip(AXES, cloud.xyz.T, strict=True))
    for name, values in cloud.attributes.items():
        fields += zip(_PARTS.get(name, [name]), np.atleast_2d(_typed(name, values).T), strict=True)
    kept, added = labels.beside([name for name, _ in fields])
    fields = [(name, values) for name, (_, values) in zip(kept, fields, strict=True)] + added
    header = ["ply", "format binary_little_endian 1.0"]
    if cloud.crs:
        header.append(" ".join(["comment crs", *cloud.crs.split()]))
    header += [f"element vertex {len(cloud.xyz)}", *_properties(fields)]
    tables = [splicing.records(fields)]
    if cloud.triangles is not None:
        sizes = np.full(len(cloud.triangles), 3, np.uint8)
        header += [f"element face {len(sizes)}", "property list uchar int vertex_indices"]
        tables.append(
            splicing.records([("size", sizes), ("corners", cloud.triangles.astype("i4"))])
        )
    out.write("\n".join([*header, "end_header\n"]).encode())
    for table in tables:
        out.write(table.data)


def _properties(fields: list[Field]) -> list[str]:
    return [f"property {_NAMES[values.dtype.str[1:]]} {name}" for name, values in fields]


def _typed(name: str, values: np.ndarray) -> np.ndarray:
    """In a type that PLY viewers know: they have no 64-bit integers, and want colours as bytes."""
    if name in ("colour", "alpha") and values.max() > 1 and (values == values.astype("u1")).all():
        return values.astype(np.uint8)
    return values.astype(np.float64) if values.itemsize == 8 else values
