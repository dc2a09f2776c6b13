"""STL, binary or text. Each triangle has three vertices of its own, as in the file."""

import numpy as np

from pointflow.data.formats.cloud import Cloud
from pointflow.data.formats.damage import check_declared, damaged
from pointflow.data.formats.lines import Lines

_HEADER_BYTES = 84  # A title, then the count as four bytes.
_FACET = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("flags", "<u2")])


def parse(data: bytes) -> Cloud:
    # Binary files may begin with "solid" too, but text has no zero byte.
    xyz = _binary(data) if b"\0" in data else _text(Lines.split(data))
    return Cloud(xyz, triangles=np.arange(len(xyz), dtype=np.int64).reshape(-1, 3))


def _binary(data: bytes) -> np.ndarray:
    if len(data) < _HEADER_BYTES:
        raise damaged("the STL header is incomplete")
    count = int.from_bytes(data[_HEADER_BYTES - 4 : _HEADER_BYTES], "little")
    check_declared(count, (len(data) - _HEADER_BYTES) // _FACET.itemsize, "triangles")
    facets = np.frombuffer(data, _FACET, count, _HEADER_BYTES)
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
