"""The compressed points of a LAZ file.

lazrs allocates by the sizes it reads, so each is checked first. Some corrupt points, such as a run
of 0xFF bytes, crash it outright, so it decodes them in a process of its own.
"""

import io
import marshal
import struct
import subprocess
import sys

import laspy
import lazrs

from pointflow.data.formats.damage import check_declared, damaged

# Point formats from 6 on compress groups of fields apart, and each extra byte too.
_LAYERS = {6: 9, 7: 10, 8: 11, 9: 10, 10: 12}

# Chunk by chunk, so that a count too high fails instead of decoding what follows as points.
_DECODER = """
import marshal, sys, lazrs
settings, chunks = marshal.loads(sys.stdin.buffer.read())
for count, chunk in chunks:
    records = bytearray(count * lazrs.LazVlr(settings).item_size())
    lazrs.decompress_points_with_chunk_table(chunk, settings, records, [(count, len(chunk))])
    sys.stdout.buffer.write(records)
"""


def decompress(data: bytes, header: laspy.LasHeader) -> bytes:
    """The point records, as a LAS file would hold them."""
    settings = _settings(header)
    chunks = _chunks(data, header, lazrs.LazVlr(settings))
    check_declared(header.point_count, sum(count for count, _ in chunks), "points")
    job = marshal.dumps((settings, chunks))
    done = subprocess.run([sys.executable, "-P", "-c", _DECODER], input=job, capture_output=True)
    if done.returncode:
        reason = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise damaged(f"the LAZ points cannot be decoded ({reason or 'the decoder crashed'})")
    return done.stdout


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


def _chunks(data: bytes, header: laspy.LasHeader, vlr: lazrs.LazVlr) -> list[tuple[int, bytes]]:
    """The point count and the bytes of each chunk."""
    at = header.offset_to_point_data + 8
    table = int.from_bytes(data[at - 8 : at], "little", signed=True)
    if table == -1:  # The writer could not seek back.
        table = int.from_bytes(data[-8:], "little")
    listed = int.from_bytes(data[table + 4 : table + 8], "little")
    if not at + listed <= table <= len(data) - 8:
        raise damaged("the LAZ chunk table, at the end of the points, is missing")
    stream = io.BytesIO(data)
    stream.seek(table)
    chunks = []
    left = header.point_count
    for count, size in lazrs.read_chunk_table_only(stream, vlr):
        chunk = data[at : at + size]
        if header.point_format.id in _LAYERS and chunk:
            count = _layered_count(chunk, header.point_format)
        elif not vlr.uses_variable_size_chunks():
            count = min(vlr.chunk_size(), left)
        if at + size > table or (size and not count):
            raise damaged("the LAZ chunk table does not match the points")
        if count:
            chunks.append((count, chunk))
        at, left = at + size, left - count
    return chunks


def _layered_count(chunk: bytes, form: laspy.PointFormat) -> int:
    """A layered chunk is its first point, its count, the size of each layer, and the layers."""
    counts = struct.Struct(f"<{1 + _LAYERS[form.id] + form.num_extra_bytes}I")
    count, *sizes = counts.unpack_from(chunk, form.size)
    if form.size + counts.size + sum(sizes) > len(chunk):
        raise damaged("a LAZ chunk declares more bytes than it holds")
    return count
