"""Labelled text: the same lines with two more columns, below a header that names them."""

import io
import re
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow.compute as pc

from pointflow.data.formats import splicing, text
from pointflow.data.formats.labels import Labels
from pointflow.data.formats.lines import COMMENT, Lines
from pointflow.errors import InputError


def write(source: Path, out: BinaryIO, labels: Labels) -> None:
    data, labelled = source.read_bytes(), io.BytesIO()
    _extend(labelled, data, text.load(data, source.suffix), labels)
    # The layout is inferred, and a stray quote or separator can change how longer rows split.
    try:
        name, codes = text.load(labelled.getvalue(), source.suffix).fields[-2]
    except InputError:
        name, codes = "", np.empty(0)
    if name != labels.name or not np.array_equal(codes, labels.codes):
        raise InputError(
            "labels cannot be added to its rows. Remove stray quotes and separators from its "
            "header and its columns of words."
        )
    out.write(labelled.getvalue())


def _extend(out: BinaryIO, data: bytes, table: text.Table, labels: Labels) -> None:
    names = [name for name, _ in table.fields]
    kept, added = labels.beside(names)
    new = [name for name, _ in added]
    starts = splicing.line_starts(data)
    if header := table.header:
        start, end = starts[header.number - 1 : header.number + 1]
        line = _extended(data[start:end], header, dict(zip(names, kept, strict=True)), new)
    else:
        start = end = starts[table.headings]
        # Spreadsheets want a bare header. Other readers of text skip a comment.
        mark = "" if table.separator in ",;" else "# "
        line = (mark + table.separator.join(kept + new)).encode()
        line += splicing.newline(data[start : starts[table.headings + 1]])
    out.writelines([data[:start], line])
    additions = splicing.as_text(added, table.separator, table.decimal_mark)
    splicing.splice(out, data, end, _row_ends(data, table), additions)


def _extended(line: bytes, header: text.Heading, renames: dict[str, str], new: list[str]) -> bytes:
    gap = header.separator
    cells = (line if header.is_comment else COMMENT.sub(b"", line)).rstrip(f"{gap} \t\r\n".encode())
    rest = line[len(cells) :]
    edge = r"\s" if gap == " " else re.escape(gap)
    for old, name in renames.items():
        if name != old:
            cell = rf'(.*(?:^|[{edge}#/:])[\s"]*){re.escape(old)}(?=[\s"]*(?:[{edge}(\[]|$))'
            cells = re.sub(cell.encode(), rf"\g<1>{name}".encode(), cells, count=1, flags=re.I)
    return gap.encode().join([cells, *(name.encode() for name in new)]) + rest


def _row_ends(data: bytes, table: text.Table) -> np.ndarray:
    """Where each point's last value ends, which is before a separator that only closes the row."""
    lines = Lines.split(data)
    lines = Lines(lines.text.take(np.searchsorted(lines.numbers, table.numbers)), table.numbers)
    if table.separator == " ":
        return splicing.line_ends(data, lines)
    ends = splicing.line_ends(data, lines, " \t".replace(table.separator, ""))
    if b'"' in data:
        lines = lines.replace(r'"[^"\n]*"', "")
    separators = np.from_dlpack(pc.count_substring(lines.text, table.separator))
    return ends - (separators == len(table.fields))
