"""ASTM E57: all of a file's scans as one cloud, in the file's common frame.

pye57's own `read_scan` drops invalid points and unfamiliar fields, and squeezes colours into a
byte, so this calls the library beneath it.
"""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from pointflow.data.formats.cloud import AXES, COLOUR, NORMAL, Cloud, assemble
from pointflow.data.formats.damage import (
    as_damage,
    check_declared,
    check_fits_memory,
    check_room,
    damaged,
)
from pointflow.errors import InputError

try:
    from pye57 import libe57
except ImportError:
    raise InputError('E57 needs an extra package. Run: pip install "pointflow[e57]"') from None

_LENGTH = slice(16, 24)  # Of the header.
_CARTESIAN = ("cartesian_x", "cartesian_y", "cartesian_z")
_SPHERICAL = ("spherical_range", "spherical_azimuth", "spherical_elevation")
_NAMES = dict(zip(("color_red", "color_green", "color_blue"), COLOUR, strict=True))
_NAMES |= dict(zip(("normal_x", "normal_y", "normal_z"), NORMAL, strict=True))
_USUAL_BYTES = 4  # Of a decoded value.


def count(head: bytes, size: int) -> None:
    if not head.startswith(b"ASTM-E57"):
        raise damaged("the file does not begin with an E57 header")
    check_room(int.from_bytes(head[_LENGTH], "little"), 1, size, "bytes")


def read(path: Path) -> Cloud:
    with (
        _unpadded(path) as exact,
        as_damage("the E57 data cannot be read"),
        closing(libe57.ImageFile(os.fsencode(exact), "r")) as file,
    ):
        root = file.root()
        nodes = [root["data3D"][index] for index in range(len(root["data3D"]))]
        nodes = [node for node in nodes if node["points"].childCount()]
        sizes = [node["points"].childCount() for node in nodes]
        if not nodes:
            return Cloud(np.empty((0, 3)))
        check_room(sum(sizes), 1, path.stat().st_size, "points")
        check_fits_memory(sum(sizes) * len(_types(nodes[0])) * _USUAL_BYTES)
        scans = [_placed(_columns(file, node), node) for node in nodes]
        crs = root["coordinateMetadata"].value() if root.isDefined("coordinateMetadata") else ""
    fields = []
    for name in dict.fromkeys(name for scan in scans for name in scan):
        parts = [scan.pop(name, np.zeros(n, "u1")) for scan, n in zip(scans, sizes, strict=True)]
        fields.append((name, np.concatenate(parts)))
    if len(scans) > 1:
        fields.append(("scan", np.arange(len(scans), dtype=np.int32).repeat(sizes)))
    return assemble(fields, crs=crs.strip() or None)


@contextmanager
def _unpadded(path: Path) -> Iterator[Path]:
    """libE57 refuses a file that is longer than its header says."""
    with path.open("rb") as file:
        length = int.from_bytes(file.read(_LENGTH.stop)[_LENGTH], "little")
    if length == path.stat().st_size:
        yield path
        return
    with TemporaryDirectory() as folder:
        os.truncate(copy := shutil.copyfile(path, Path(folder, "scan.e57")), length)
        yield copy


def _types(node: Any) -> dict[str, np.dtype]:
    """A scan's numeric fields, each with the smallest type that holds it."""
    prototype = libe57.StructureNode(node["points"].prototype())
    types = {}
    for field in (prototype[index] for index in range(len(prototype))):
        if isinstance(field, libe57.IntegerNode):
            limits = map(np.min_scalar_type, (field.minimum(), field.maximum()))
            types[field.elementName()] = np.result_type(*limits)
        elif isinstance(field, libe57.FloatNode) and field.precision() == libe57.E57_SINGLE:
            types[field.elementName()] = np.dtype(np.float32)
        elif isinstance(field, libe57.FloatNode | libe57.ScaledIntegerNode):
            types[field.elementName()] = np.dtype(np.float64)
    return types


def _columns(file: Any, node: Any) -> dict[str, np.ndarray]:
    """A scan's fields, with `nor:normalX` spelt as `nx` and `timeStamp` as `time_stamp`."""
    types, size = _types(node), node["points"].childCount()
    values, buffers = {key: np.empty(size) for key in types}, libe57.VectorSourceDestBuffer()
    for key, column in values.items():
        buffers.append(libe57.SourceDestBuffer(file, key, column, size, True, True))
    with closing(node["points"].reader(buffers)) as reader:
        check_declared(size, reader.read(), "points in a scan")
    columns = {}
    for key, dtype in types.items():
        name = re.sub("(?<=[a-z])(?=[A-Z])", "_", key.rpartition(":")[2]).lower()
        columns[_NAMES.get(name, name)] = values.pop(key).astype(dtype, copy=False)
    return columns


def _placed(columns: dict[str, np.ndarray], node: Any) -> dict[str, np.ndarray]:
    """The columns with x, y and z in the common frame, and NaN where a point is invalid."""

    def take(names: tuple[str, ...]) -> np.ndarray:
        return np.stack([columns.pop(name) for name in names], dtype=np.float64)

    if _CARTESIAN[0] in columns:
        xyz, invalid = take(_CARTESIAN), columns.pop("cartesian_invalid_state", None)
    else:
        distance, azimuth, elevation = take(_SPHERICAL)
        level = np.cos(elevation)
        xyz = distance * [level * np.cos(azimuth), level * np.sin(azimuth), np.sin(elevation)]
        invalid = columns.pop("spherical_invalid_state", None)
    if node.isDefined("pose/rotation"):
        turn = Rotation.from_quat([node["pose/rotation"][part].value() for part in "xyzw"])
        xyz = turn.as_matrix() @ xyz
        if NORMAL[0] in columns:
            columns |= zip(NORMAL, turn.as_matrix() @ take(NORMAL), strict=True)
    if node.isDefined("pose/translation"):
        xyz += [[node["pose/translation"][axis].value()] for axis in AXES]
    if invalid is not None:
        xyz[:, invalid != 0] = np.nan
    return dict(zip(AXES, xyz, strict=True)) | columns
