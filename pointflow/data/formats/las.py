"""ASPRS LAS and LAZ, a run of points at a time.

laspy interprets the header and the points. The file's layout is checked here, because laspy trusts
a header further than we can.
"""

import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import laspy
import numpy as np

from pointflow.data.formats import laz
from pointflow.data.formats.cloud import AXES, Cloud, assemble
from pointflow.data.formats.damage import (
    PADDING,
    as_damage,
    check_declared,
    check_fits_memory,
    damaged,
)

VLR, EVLR = struct.Struct("<2x16sHH32s"), struct.Struct("<2x16sHQ32s")
RUN = 2**20  # Points.
_SMALLEST_HEADER = 227  # Bytes.
_PADDING_CHECKED = 2**20  # Bytes.
_WKT, _GEO_KEYS = (b"LASF_Projection", 2112), (b"LASF_Projection", 34735)
_PROJECTED, _GEOGRAPHIC, _USER_DEFINED = 3072, 2048, 32767


class Record(NamedTuple):
    """Where a variable-length record is in the file."""

    key: tuple[bytes, int]
    """Its owner and its number."""
    start: int
    body: int
    end: int


class LasFile:
    """A file whose header has been checked against its size."""

    def __init__(self, path: Path) -> None:
        self.path, self.size = path, path.stat().st_size
        with path.open("rb") as file, as_damage("the LAS data cannot be read"):
            self.head, self.vlrs = _head(file, self.size)
            self.header = header = laspy.LasHeader.read_from(io.BytesIO(self.head))
            self.count: int = header.point_count
            self.dtype = header.point_format.dtype()
            first = header.start_of_first_evlr
            if header.number_of_evlrs and first < len(self.head):
                raise damaged("the header puts the extended records before the points")
            self.evlrs = _records(file, EVLR, first, header.number_of_evlrs, self.size)
            # Where the waveforms or the extended records begin.
            after = [header.start_of_waveform_data_packet_record, first if self.evlrs else 0]
            self.end = min([self.size, *(at for at in after if at >= len(self.head))])
            if header.are_points_compressed:
                self._chunks = laz.chunks(file, header, self.size) if self.count else []
            else:
                self._check_count(file)
            self.crs = _crs(file, self.vlrs + self.evlrs)

    def records(self, points: int = RUN, every: int = 1) -> Iterator[np.ndarray]:
        """Each `every`-th run of about that many points, as an uncompressed file stores them."""
        if self.header.are_points_compressed:
            runs = laz.runs(self._chunks, points)[::every]
            for data in laz.decompress(self.path, self.header, runs):
                yield np.frombuffer(data, self.dtype)
            return
        for first in range(0, self.count, points * every):
            at = len(self.head) + first * self.dtype.itemsize
            yield np.fromfile(self.path, self.dtype, min(points, self.count - first), offset=at)

    def points(self, records: np.ndarray) -> laspy.ScaleAwarePointRecord:
        header = self.header
        return laspy.ScaleAwarePointRecord(
            records, header.point_format, header.scales, header.offsets
        )

    def cloud(self, records: np.ndarray) -> Cloud:
        # laspy's X, Y and Z are the stored integers. Its x, y and z are scaled and offset.
        names = [*AXES, *list(self.header.point_format.dimension_names)[3:]]
        with as_damage("the LAS points cannot be read"), np.errstate(all="ignore"):
            points = self.points(records)
            return assemble(((name, np.asarray(points[name])) for name in names), crs=self.crs)

    def _check_count(self, file: BinaryIO) -> None:
        start, size = len(self.head), self.dtype.itemsize
        surplus = self.end - start - self.count * size
        if surplus > 0:
            file.seek(self.end - surplus)
        if surplus < 0 or file.read(min(surplus, _PADDING_CHECKED)).strip(PADDING):
            check_declared(self.count, (self.end - start) // size, "points")


def read(path: Path) -> Cloud:
    file = LasFile(path)
    check_fits_memory(file.count * file.dtype.itemsize)
    runs = [run.view(np.uint8) for run in file.records()] or [np.empty(0, np.uint8)]
    return file.cloud(np.concatenate(runs).view(file.dtype))


def _head(file: BinaryIO, size: int) -> tuple[bytes, list[Record]]:
    """All that comes before the points, and the records in it."""
    fixed = file.read(_SMALLEST_HEADER)
    if not fixed.startswith(b"LASF") or len(fixed) < _SMALLEST_HEADER:
        raise damaged("the file does not begin with a whole LAS header")
    header_size, start, vlr_count = struct.unpack_from("<HII", fixed, 94)
    if not max(header_size, _SMALLEST_HEADER) + vlr_count * VLR.size <= start <= size:
        raise damaged(f"the header's {vlr_count:,} records and {start:,} bytes do not fit the file")
    head = fixed + file.read(start - len(fixed))
    return head, _records(file, VLR, header_size, vlr_count, start)


def _records(file: BinaryIO, layout: struct.Struct, at: int, count: int, end: int) -> list[Record]:
    records: list[Record] = []
    for _ in range(count):
        if at + (count - len(records)) * layout.size > end:
            raise damaged(f"the header's {count:,} records do not fit the file")
        file.seek(at)
        owner, number, length, _ = layout.unpack(file.read(layout.size))
        body = at + layout.size
        records.append(Record((owner.partition(b"\0")[0], number), at, body, body + length))
        if (at := body + length) > end:
            raise damaged("a variable-length record runs past its end")
    return records


def _crs(file: BinaryIO, records: list[Record]) -> str | None:
    bodies = dict.fromkeys([_WKT, _GEO_KEYS], b"")
    for record in records:
        if record.key in bodies:
            file.seek(record.body)
            bodies[record.key] = file.read(record.end - record.body)
    if wkt := bodies[_WKT].strip(PADDING):
        return wkt.decode(errors="replace")
    rows = np.frombuffer(bodies[_GEO_KEYS], "<u2", len(bodies[_GEO_KEYS]) // 8 * 4).reshape(-1, 4)
    keys = {key: value for key, elsewhere, _, value in rows[1:].tolist() if not elsewhere}
    code = keys.get(_PROJECTED) or keys.get(_GEOGRAPHIC, 0)
    return f"EPSG:{code}" if 0 < code < _USER_DEFINED else None
