"""The compressed points of a LAZ file.

lazrs allocates by the sizes it reads, so each is checked first. Some corrupt points, such as a run
of 0xFF bytes, crash it outright, so it decodes them in a process of its own, which also lets it
work one run ahead of the reader.
"""

import marshal
import os
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import BinaryIO, NamedTuple

import laspy
import lazrs

from pointflow.data.formats.damage import check_declared, check_fits_memory, damaged

# Point formats from 6 on compress groups of fields apart, and each extra byte too.
_LAYERS = {6: 9, 7: 10, 8: 11, 9: 10, 10: 12}

# With a table, chunks are decoded on all cores, and a count too high fails instead of decoding
# what follows as points.
_DECODER = """
import marshal, sys, lazrs
path, settings, runs = marshal.loads(sys.stdin.buffer.read())
with open(path, "rb") as file:
    for at, table in runs:
        counts, sizes = zip(*table)
        file.seek(at)
        records = bytearray(sum(counts) * lazrs.LazVlr(settings).item_size())
        lazrs.decompress_points_with_chunk_table(file.read(sum(sizes)), settings, records, table)
        sys.stdout.buffer.write(records)
        sys.stdout.buffer.flush()
"""


class Chunk(NamedTuple):
    at: int
    points: int
    size: int


def chunks(file: BinaryIO, header: laspy.LasHeader, file_size: int) -> list[Chunk]:
    """Where the declared points are, found without decoding any."""

    def integer(at: int, size: int) -> int:
        file.seek(min(at, file_size))
        return int.from_bytes(file.read(size), "little")

    vlr = lazrs.LazVlr(_settings(header))
    at = header.offset_to_point_data + 8
    table = integer(at - 8, 8)
    if table == 2**64 - 1:  # The writer could not seek back.
        table = integer(file_size - 8, 8)
    if not at + integer(table + 4, 4) <= table <= file_size - 8:
        raise damaged("the LAZ chunk table, at the end of the points, is missing")
    file.seek(table)
    found = []
    left = header.point_count
    for count, size in lazrs.read_chunk_table_only(file, vlr):
        if header.point_format.id in _LAYERS and size:
            file.seek(at)
            count = _layered_count(file, size, header.point_format)
        elif not vlr.uses_variable_size_chunks():
            count = min(vlr.chunk_size(), left)
        if at + size > table or (size and not count):
            raise damaged("the LAZ chunk table does not match the points")
        if count:
            found.append(Chunk(at, count, size))
        at, left = at + size, left - count
    check_declared(header.point_count, header.point_count - left, "points")
    check_fits_memory(max(chunk.points for chunk in found) * header.point_format.size)
    return found


def runs(chunks: list[Chunk], points: int) -> list[list[Chunk]]:
    """Consecutive chunks, as few as make up that many points."""
    grouped: list[list[Chunk]] = []
    held = points
    for chunk in chunks:
        if held >= points:
            grouped.append([])
            held = 0
        grouped[-1].append(chunk)
        held += chunk.points
    return grouped


def decompress(path: Path, header: laspy.LasHeader, runs: list[list[Chunk]]) -> Iterator[bytes]:
    """Each run's point records, as a LAS file would hold them."""
    if not runs:
        return
    tables = [(run[0].at, [(chunk.points, chunk.size) for chunk in run]) for run in runs]
    job = marshal.dumps((os.fsencode(path), _settings(header), tables))
    command = [sys.executable, "-P", "-c", _DECODER]
    with Popen(command, stdin=PIPE, stdout=PIPE, stderr=DEVNULL) as decoder:
        assert decoder.stdin and decoder.stdout
        try:
            decoder.stdin.write(job)
            decoder.stdin.close()
            for run in runs:
                size = sum(chunk.points for chunk in run) * header.point_format.size
                if len(records := decoder.stdout.read(size)) < size:
                    raise damaged(f"the LAZ points after byte {run[0].at:,} cannot be decoded")
                yield records
        finally:
            decoder.kill()


def _settings(header: laspy.LasHeader) -> bytes:
    """The LASzip record, if the items that it lists are those of the point format."""

    def items(settings: bytes) -> tuple[bytes, list[tuple[int, int]]]:
        return settings[32:34], list(struct.iter_unpack("<HH2x", settings[34:]))

    form = header.point_format
    expected = lazrs.LazVlr.new_for_compression(form.id, form.num_extra_bytes).record_data()
    for record in header.vlrs.get("LasZipVlr"):
        if items(record.record_data) == items(expected):
            return record.record_data
    raise damaged(f"no LASzip record describes point format {form.id}")


def _layered_count(file: BinaryIO, size: int, form: laspy.PointFormat) -> int:
    """A layered chunk is its first point, its count, the size of each layer, and the layers."""
    start = struct.Struct(f"<{form.size}x{1 + _LAYERS[form.id] + form.num_extra_bytes}I")
    count, *sizes = start.unpack(file.read(start.size))
    if start.size + sum(sizes) > size:
        raise damaged("a LAZ chunk declares more bytes than it holds")
    return count
