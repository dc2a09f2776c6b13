"""Labelled PCD: the same file, in the same encoding, with two more fields."""

import struct
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pointflow.data.formats import lzf, pcd, splicing
from pointflow.data.formats.cloud import Field
from pointflow.data.formats.labels import Labels
from pointflow.data.formats.lines import COMMENT
from pointflow.errors import InputError


def write(source: Path, out: BinaryIO, labels: Labels) -> None:
    data = source.read_bytes()
    header = pcd.Header.of(data)
    start = len(header.text)
    kept, added = labels.beside([column.name for column in header.columns])
    out.writelines(_line(line, kept, added) for line in header.text.splitlines(keepends=True))
    if header.encoding == "ascii":
        ends = splicing.line_ends(data, header.lines(data))
        splicing.splice(out, data, start, ends, splicing.as_text(added))
    elif header.encoding == "binary":
        ends = start + header.row_size * np.arange(1, header.points + 1)
        splicing.splice(out, data, start, ends, splicing.as_binary(added))
    else:
        _extend_compressed(out, data, start, b"".join(values.tobytes() for _, values in added))


def _line(line: bytes, kept: list[str], added: list[Field]) -> bytes:
    key, *words = COMMENT.sub(b"", line).decode(errors="replace").split() or [""]
    match key.lower():
        case "fields":
            words = kept + [name for name, _ in added]
        case "size":
            words += [str(values.itemsize) for _, values in added]
        case "type":
            words += [values.dtype.kind.upper() for _, values in added]
        case "count":
            words += ["1"] * len(added)
        case _:
            return line
    return " ".join([key, *words]).encode() + splicing.newline(line)


def _extend_compressed(out: BinaryIO, data: bytes, start: int, columns: bytes) -> None:
    """The data are stored column by column, and one LZF stream may simply follow another."""
    packed_size, size = struct.unpack_from("<II", data, start)
    packed = lzf.store(columns)
    sizes = packed_size + len(packed), size + len(columns)
    if max(sizes) >= 2**32:
        raise InputError(
            "with labels it would pass the 4 GB of a compressed PCD. Save it as binary."
        )
    out.writelines([struct.pack("<II", *sizes), data[start + 8 : start + 8 + packed_size], packed])
