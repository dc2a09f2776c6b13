"""NumPy's NPZ: a zip of NPY arrays, whose names say what they are."""

import io
import re
import zipfile

import numpy as np

from pointflow.data.formats import npy
from pointflow.data.formats.cloud import AXES, Cloud, assemble
from pointflow.data.formats.damage import check_fits_memory, damaged
from pointflow.data.formats.polygons import Polygons
from pointflow.errors import InputError

POINTS = ("xyz", "points", "vertices", "pos", "coord", "coords")
_FACES = ("triangles", "faces")
_VECTORS = {"normals": "normal"} | dict.fromkeys(["color", "colors", "colours", "rgb"], "colour")


def parse(data: bytes) -> Cloud:
    arrays = {name.lower(): array for name, array in load(data).items()}
    points = points_name(list(arrays))
    faces = next((arrays.pop(name) for name in _FACES if name in arrays), None)
    if points is not None:
        fields = npy.point_fields(arrays.pop(points))
    elif all(axis in arrays for axis in AXES) and len({arrays[a].shape for a in AXES}) == 1:
        fields = [(axis, np.atleast_1d(arrays.pop(axis))) for axis in AXES]
    else:
        raise InputError(
            f"cannot tell which array holds the points (found: {', '.join(arrays) or 'none'}). "
            f"Give exactly one of them one of the names {', '.join(POINTS)}."
        )
    count = len(fields[0][1])
    for name, array in arrays.items():
        if array.shape[:1] == (count,):
            fields.append((_VECTORS.get(name, name) if array.shape[1:] == (3,) else name, array))
    return assemble(fields, None if faces is None else _triangles(faces, count))


def points_name(names: list[str]) -> str | None:
    """Which array holds the points, if just one does."""
    names = [name for name in names if name.lower() not in _FACES]
    candidates = [name for name in names if name.lower() in POINTS or len(names) == 1]
    return candidates[0] if len(candidates) == 1 else None


def load(data: bytes) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            check_fits_memory(sum(entry.file_size for entry in archive.infolist()))
            members = [(entry.filename, archive.read(entry)) for entry in archive.infolist()]
    except InputError:
        raise
    except Exception as error:  # Each compression method has exceptions of its own.
        raise damaged(f"the zip archive cannot be read ({error})") from None
    arrays: dict[str, np.ndarray] = {}
    taken = set()
    for filename, content in members:
        name = re.sub(r"(?i)\.npy$", "", filename)
        if name.lower() in taken:
            raise InputError(f"two arrays are named {name.lower()!r}. Rename one of them.")
        taken.add(name.lower())
        try:
            arrays[name] = npy.load(content)
        except InputError as error:
            raise InputError(f"array {name!r}: {error}") from None
    return arrays


def _triangles(faces: np.ndarray, vertex_count: int) -> np.ndarray | None:
    if faces.ndim != 2 or faces.shape[1] < 3 or faces.dtype.kind not in "iuf":
        raise InputError(
            f"the faces are {faces.dtype} of shape {faces.shape}. Save them as (F, 3) integers."
        )
    sizes = np.full(len(faces), faces.shape[1])
    return Polygons.packed(faces.ravel(), sizes).triangulate(vertex_count)
