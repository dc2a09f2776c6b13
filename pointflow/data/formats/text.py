"""A point per line: XYZ, PTS, TXT and CSV, with an optional title, header and point count."""

from pointflow.data.formats.cloud import Cloud, assemble, name_columns
from pointflow.data.formats.lines import Lines


def parse(data: bytes) -> Cloud:
    lines = Lines.split(data)
    return assemble(name_columns(lines.table(separator="," if "," in lines.string(0) else " ")))
