"""Adds values to the end of each of a file's rows, and leaves all its other bytes as they are."""

import codecs
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pointflow.data.formats.cloud import Field
from pointflow.data.formats.lines import Lines

_DECIMALS = 4


def records(fields: list[Field], order: Any = "<") -> np.ndarray:
    """The fields side by side, with no gaps."""
    types = [(name, values.dtype.newbyteorder(order), values.shape[1:]) for name, values in fields]
    table = np.empty(len(fields[0][1]), types)
    for name, values in fields:
        table[name] = values
    return table


def as_binary(fields: list[Field], order: str = "<") -> pa.Array:
    table = records(fields, order)
    return _pieces(table.view(np.uint8), np.arange(len(table) + 1) * table.itemsize)


def as_text(fields: list[Field], separator: str = " ", decimal_mark: str = ".") -> pa.Array:
    """Each row's values, with the separator before each."""
    words = [
        pc.replace_substring(
            pa.array(values.round(_DECIMALS)).cast(pa.string()), ".", decimal_mark
        ).cast(pa.large_binary())
        for _, values in fields
    ]
    return pc.binary_join_element_wise(_bytes(""), *words, _bytes(separator))


def line_starts(data: bytes) -> np.ndarray:
    """Where each line begins, however the lines end, and then where the last one ends."""
    raw = np.frombuffer(data, np.uint8)
    ends = raw == ord("\n")
    ends[:-1] |= (raw[:-1] == ord("\r")) & ~ends[1:]
    first = len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0
    return np.concatenate([[first], np.flatnonzero(ends) + 1, [len(data)]])


def line_ends(data: bytes, lines: Lines, blanks: str = " \t") -> np.ndarray:
    """Where in `data` these lines of it end, before any blanks, comment or line break."""
    lengths = pc.binary_length(pc.ascii_rtrim(lines.text, blanks + "\n"))
    return line_starts(data)[lines.numbers - 1] + np.from_dlpack(lengths)


def newline(line: bytes) -> bytes:
    return line[len(line.rstrip(b"\r\n")) :] or b"\n"


def splice(out: BinaryIO, data: bytes, start: int, ends: np.ndarray, additions: pa.Array) -> None:
    """Writes `data` from `start` on, with an addition at each of the `ends`."""
    rows = _pieces(data, np.concatenate([[start], ends]))
    _, offsets, joined = pc.binary_join_element_wise(rows, additions, _bytes("")).buffers()
    out.write(joined[: np.frombuffer(offsets, np.int64)[len(rows)]])
    out.write(memoryview(data)[ends[-1] :])


def _pieces(data: bytes | np.ndarray, offsets: np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_binary(), len(offsets) - 1, buffers)


def _bytes(text: str) -> pa.Scalar:
    return pa.scalar(text.encode(), pa.large_binary())
