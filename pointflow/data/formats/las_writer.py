"""A LAS or LAZ file again, with new classes.

The header and the records are copied as bytes, and only what must change is patched. laspy would
write them afresh from what it understands of them, and refuses COPC.
"""

import shutil
import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import lazrs
import numpy as np

from pointflow.data.formats.labels import CONFIDENCE, former, known
from pointflow.data.formats.las import VLR, LasFile

_NOISE = (7, 18)
_EXTRA_BYTES, _LASZIP, _COPC = (b"LASF_Spec", 4), (b"laszip encoded", 22204), b"copc"
# Type, options, name, scale and description.
_DESCRIPTOR = struct.Struct("<2xBB32s76xd40x32s")
_UNDOCUMENTED, _BYTE, _SCALED = 0, 1, 8
_LONGEST_UNDOCUMENTED = 7  # The length goes in the options, where laspy takes 8 for "scaled".
_CONFIDENCE_STEP = 0.01  # A byte: the noise in a float's low bits would not compress.
_ADDED_BYTES = 2
_LAYOUT_AT, _FORMAT_AT, _WAVEFORMS_AT, _EVLRS_AT = 96, 104, 227, 235  # In the header.
_COMPRESSED = 0x80  # A flag in the point format.


def highest_code(source: LasFile) -> int:
    """Below point format 6, three flags share the class's byte."""
    return 31 if source.header.point_format.id < 6 else 255


def must_expand(path: Path) -> bool:
    """lazrs 0.8 encodes wave packets wrongly in formats 9 and 10, if scanner channels alternate."""
    form = np.fromfile(path, np.uint8, _FORMAT_AT + 1)[_FORMAT_AT:]
    return bool(np.isin(form, [9 | _COMPRESSED, 10 | _COMPRESSED]).any())


def write(source: LasFile, out: BinaryIO, codes: np.ndarray, confidence: np.ndarray) -> int:
    """Returns how many points kept their class, as noise or withheld."""
    form = source.header.point_format
    laszip = None
    if source.header.are_points_compressed and not must_expand(source.path):
        laszip = lazrs.LazVlr.new_for_compression(form.id, form.num_extra_bytes + _ADDED_BYTES)
    out.write(_head(source, laszip))
    if laszip is None:
        spared = _write_points(source, out.write, codes, confidence)
    else:
        try:
            encoder = lazrs.ParLasZipCompressor(out, laszip)
            spared = _write_points(source, encoder.compress_many, codes, confidence)
            encoder.done()
        except lazrs.LazrsError as error:  # It hides the file's own exception.
            raise OSError(f"Cannot write {out.name} ({error}). Is the disk full?") from None
    _copy_tail(source, out)
    return spared


def _write_points(
    source: LasFile, put: Callable[[Any], object], codes: np.ndarray, confidence: np.ndarray
) -> int:
    done = spared = 0
    for records in source.records():
        rows = slice(done, done := done + len(records))
        points = source.points(records)
        spare = np.isin(np.asarray(points.classification), _NOISE)
        spare |= np.asarray(points.withheld, bool)
        spared += int(spare.sum())
        new = np.where(spare, np.int8(-1), codes[rows])
        put(_labelled(source, records, new, confidence[rows]).ravel())
    return spared


def _labelled(
    source: LasFile, records: np.ndarray, codes: np.ndarray, confidence: np.ndarray
) -> np.ndarray:
    """(N, bytes) of the records with their new class, then the old class and the confidence."""
    old, labelled = np.asarray(source.points(records).classification), codes >= 0
    out = np.empty((len(records), records.itemsize + _ADDED_BYTES), np.uint8)
    out[:, : records.itemsize] = records.view(np.uint8).reshape(len(records), -1)
    copies = out[:, : records.itemsize].view(records.dtype)[:, 0]
    source.points(copies).classification = np.where(labelled, codes, old).astype(np.uint8)
    out[:, -2] = old
    out[:, -1] = np.rint(known(confidence, labelled) / _CONFIDENCE_STEP)
    return out


def _head(source: LasFile, laszip: lazrs.LazVlr | None) -> bytes:
    """All that comes before the points. COPC's index is dropped, since their bytes will move."""
    vlrs = [
        source.head[vlr.start : vlr.end]
        for vlr in source.vlrs
        if vlr.key not in (_EXTRA_BYTES, _LASZIP) and vlr.key[0] != _COPC
    ]
    vlrs.append(_vlr(_EXTRA_BYTES, b"Extra bytes", _descriptors(source)))
    if laszip:
        vlrs.append(_vlr(_LASZIP, b"LASzip", laszip.record_data()))
    size = int.from_bytes(source.head[_LAYOUT_AT - 2 : _LAYOUT_AT], "little")
    users_bytes = source.head[source.vlrs[-1].end if source.vlrs else size :]
    head = bytearray(b"".join([source.head[:size], *vlrs, users_bytes]))
    struct.pack_into("<II", head, _LAYOUT_AT, len(head), len(vlrs))
    form = source.header.point_format.id | (_COMPRESSED if laszip else 0)
    struct.pack_into("<BH", head, _FORMAT_AT, form, source.dtype.itemsize + _ADDED_BYTES)
    return bytes(head)


def _vlr(key: tuple[bytes, int], description: bytes, body: bytes) -> bytes:
    return VLR.pack(*key, len(body), description) + body


def _descriptors(source: LasFile) -> bytes:
    """Of the extra bytes: the source's, any that it left undescribed, and ours."""
    form = source.header.point_format
    taken = {name.lower() for name in form.dimension_names}
    described = source.header.vlrs.get("ExtraBytesVlr")
    fields = described[0].extra_bytes_structs if described else []
    descriptors = []
    for field in fields:
        descriptors.append(descriptor := bytearray(field))
        if field.format_name().lower() == CONFIDENCE:
            struct.pack_into("32s", descriptor, 4, former(CONFIDENCE, taken).encode())

    def add(kind: int, options: int, name: str, description: bytes, scale: float = 0) -> None:
        descriptors.append(
            bytearray(_DESCRIPTOR.pack(kind, options, name.encode(), scale, description))
        )

    left = form.num_extra_bytes - sum(field.dtype().itemsize for field in fields)
    for at in range(0, left, _LONGEST_UNDOCUMENTED):
        name = f"ExtraBytes_{at}" if at else "ExtraBytes"
        add(_UNDOCUMENTED, min(left - at, _LONGEST_UNDOCUMENTED), name, b"")
    add(_BYTE, 0, former("classification", taken), b"Class before labelling")
    add(_BYTE, _SCALED, CONFIDENCE, b"Probability of the class", _CONFIDENCE_STEP)
    return b"".join(descriptors)


def _copy_tail(source: LasFile, out: BinaryIO) -> None:
    """Copies the waveforms and the extended records, and tells the header where they now are."""
    start = out.seek(0, 2)
    dropped = [evlr for evlr in source.evlrs if evlr.key[0] == _COPC]
    with source.path.open("rb") as file:
        file.seek(source.end)
        for evlr in dropped:
            out.write(file.read(evlr.start - file.tell()))
            file.seek(evlr.end)
        shutil.copyfileobj(file, out)

    def moved(at: int) -> int:
        return at - source.end + start - sum(e.end - e.start for e in dropped if e.start < at)

    if (waveforms := source.header.start_of_waveform_data_packet_record) >= source.end:
        out.seek(_WAVEFORMS_AT)
        out.write(struct.pack("<Q", moved(min(waveforms, source.size))))
    if source.evlrs:
        kept = len(source.evlrs) - len(dropped)
        out.seek(_EVLRS_AT)
        out.write(struct.pack("<QI", moved(source.evlrs[0].start) if kept else 0, kept))
