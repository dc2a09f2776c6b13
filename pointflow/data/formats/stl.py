"""STL, binary or text. Each triangle has three vertices of its own, as in the file."""

import numpy as np

from pointflow.data.formats.cloud import Cloud
from pointflow.data.formats.damage import PADDING, check_records, check_room, damaged
from pointflow.data.formats.lines import Lines

_HEADER_BYTES = 84  # A title, then the count as four bytes.
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("flags", "<u2")])


def count(head: bytes, size: int) -> int | None:
    if not _is_binary(head):
        return None
    check_room(_declared(head), _FACET.itemsize, size - _HEADER_BYTES, "triangles")
    return 3 * _declared(head)


def parse(data: bytes) -> Cloud:
    xyz = _binary(data) if _is_binary(data) else _text(Lines.split(data))
    return Cloud(xyz, triangles=np.arange(len(xyz), dtype=np.int64).reshape(-1, 3))


def _is_binary(data: bytes) -> bool:
    """Binary files may begin with "solid" too, but text has no zero byte before its padding."""
    return b"\0" in data.rstrip(PADDING)


def _declared(data: bytes) -> int:
    if len(data) < _HEADER_BYTES:
        raise damaged("the STL header is incomplete")
    return int.from_bytes(data[_HEADER_BYTES - 4 : _HEADER_BYTES], "little")


def _binary(data: bytes) -> np.ndarray:
    check_records(_declared(data), _FACET.itemsize, data[_HEADER_BYTES:], "triangles")
    facets = np.frombuffer(data, _FACET, _declared(data), _HEADER_BYTES)
    return facets["corners"].astype(np.float64).reshape(-1, 3)


def _text(lines: Lines) -> np.ndarray:
    if not len(lines) or not lines.string(-1).lower().startswith(("endsolid", "end solid")):
        raise damaged("the last line is not 'endsolid'")
    vertices, facets = lines.after("vertex"), lines.after("facet")
    # The first count is of strays above the first facet.
    counts = np.bincount(np.searchsorted(facets.numbers, vertices.numbers), None, len(facets) + 1)
    if counts[0]:
        raise damaged(f"{vertices.place(0)}: a vertex is outside any facet")
    if len(wrong := np.flatnonzero(counts[1:] != 3)):
        raise damaged(f"{facets.place(wrong[0])}: the facet does not have 3 vertices")
    return vertices.table(3)
