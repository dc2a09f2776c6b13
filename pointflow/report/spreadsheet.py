"""CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")  # full-width signs too


def csv_text(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    """An apostrophe goes before any text that would be run as a formula. Numbers stay numbers."""
    table = io.StringIO()
    csv.writer(table).writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in [header, *rows]
    )
    return table.getvalue()
