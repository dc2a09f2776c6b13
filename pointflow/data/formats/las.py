"""ASPRS LAS and LAZ, through laspy, which trusts a header further than we can."""

import io
import struct

import laspy
import numpy as np

from pointflow.data.formats import laz
from pointflow.data.formats.cloud import AXES, Cloud, assemble
from pointflow.data.formats.damage import check_declared, damaged
from pointflow.errors import InputError

_SMALLEST_HEADER, _VLR_HEADER, _EVLR_HEADER = 227, 54, 60  # Bytes.


def parse(data: bytes) -> Cloud:
    try:
        header = _header(data)
        records = np.frombuffer(_records(data, header), header.point_format.dtype())
        points = laspy.ScaleAwarePointRecord(
            records, header.point_format, header.scales, header.offsets
        )
        # laspy's X, Y and Z are the stored integers. Its x, y and z are scaled and offset.
        names = [*AXES, *list(header.point_format.dimension_names)[3:]]
        return assemble((name, np.asarray(points[name])) for name in names)
    except InputError:
        raise
    except Exception as error:  # laspy passes on whatever struct, NumPy or lazrs raises.
        raise damaged(f"the LAS data cannot be read ({error})") from None


def _header(data: bytes) -> laspy.LasHeader:
    if not data.startswith(b"LASF") or len(data) < _SMALLEST_HEADER:
        raise damaged("the file does not begin with a whole LAS header")
    start, vlr_count = struct.unpack_from("<II", data, 96)
    # laspy would go on reading billions of records from an exhausted stream.
    if not _SMALLEST_HEADER + vlr_count * _VLR_HEADER <= start <= len(data):
        raise damaged(f"the header's {vlr_count:,} records and {start:,} bytes do not fit the file")
    return laspy.LasHeader.read_from(io.BytesIO(data))


def _records(data: bytes, header: laspy.LasHeader) -> bytes | memoryview:
    """Exactly the declared points, uncompressed."""
    end = _end_of_points(data, header)
    if header.are_points_compressed:
        return laz.decompress(data, header) if header.point_count else b""
    start, size = header.offset_to_point_data, header.point_format.size
    check_declared(header.point_count, max(end - start, 0) // size, "points")
    return memoryview(data)[start : start + header.point_count * size]


def _end_of_points(data: bytes, header: laspy.LasHeader) -> int:
    """Where the waveforms or the extended records begin, once the records prove to be whole."""
    at = header.start_of_first_evlr
    for _ in range(header.number_of_evlrs):
        at += _EVLR_HEADER + int.from_bytes(data[at + 20 : at + 28], "little")
        if at > len(data):
            raise damaged("an extended record runs past the end of the file")
    return min(
        len(data),
        header.start_of_first_evlr if header.number_of_evlrs else len(data),
        header.start_of_waveform_data_packet_record or len(data),
    )
