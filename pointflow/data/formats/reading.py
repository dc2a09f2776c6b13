"""Finds the reader for a file.

Each format is a module, imported on first use, with `parse(data) -> Cloud`, or `read(path)` if
the file's bytes alone will not do. `count(head, size)`, where there is one, checks the header
against the file's size before the rest is read. Their errors say where and why, and `naming` adds
which file.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType

import numpy as np

from pointflow.data.formats.cloud import Cloud
from pointflow.data.formats.damage import check_fits_memory
from pointflow.errors import InputError

_FORMATS = {
    ".asc": "text",
    ".bin": "kitti",
    ".csv": "text",
    ".e57": "e57",
    ".las": "las",
    ".laz": "las",
    ".npy": "npy",
    ".npz": "npz",
    ".obj": "obj",
    ".off": "off",
    ".pcd": "pcd",
    ".ply": "ply",
    ".pts": "text",
    ".stl": "stl",
    ".txt": "text",
    ".xyz": "text",
}
SUFFIXES = frozenset(_FORMATS)
_HEAD = 2**20  # Bytes, and so the longest header.


def read(path: str | Path) -> Cloud:
    """Reads a whole file, in the format that its suffix names, or raises `InputError`."""
    # Non-finite values are the caller's to judge, but NumPy warns when it casts some of them.
    with naming(path), np.errstate(all="ignore"):
        cloud = _read(Path(path))
        _check_some(len(cloud.xyz))
        return cloud


def count(path: str | Path) -> int | None:
    """The points that the header declares and the file has room for, or None if it does not say."""
    with naming(path):
        points = _count(Path(path))
        _check_some(points)
        return points


def stream(path: str | Path, points: int = 2**20, every: int = 1) -> Iterator[Cloud]:
    """Consecutive runs of about that many points, or only each `every`-th of them.

    A LAZ run is whole chunks, usually of 50,000 points. Formats other than LAS come as one run.
    """
    with naming(path):
        if (kind := format_of(Path(path))) == "las":
            file = module(kind).LasFile(_existing(Path(path)))
            _check_some(file.count)
            yield from map(file.cloud, file.records(points, every))
            return
    yield read(path)


def format_of(path: Path) -> str:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"unknown file type. Convert it to one of {', '.join(sorted(SUFFIXES))}.")
    return _FORMATS[path.suffix.lower()]


def module(name: str) -> ModuleType:
    return import_module(f"{__package__}.{name}")


@contextmanager
def naming(path: str | Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        if error.filename is None:  # Such as a full disk, which is no fault of this file.
            raise
        raise InputError(
            f"{error.filename}: {error.strerror}. Check the path and its permissions."
        ) from None


def _read(path: Path) -> Cloud:
    reader = module(kind := format_of(path))
    if kind == "las":
        return reader.read(_existing(path))
    _count(path)
    check_fits_memory(path.stat().st_size)
    return reader.read(path) if hasattr(reader, "read") else reader.parse(path.read_bytes())


def _count(path: Path) -> int | None:
    reader = module(kind := format_of(path))
    if kind == "las":
        return reader.LasFile(_existing(path)).count
    with _existing(path).open("rb") as file:
        head = file.read(_HEAD)
    return reader.count(head, path.stat().st_size) if hasattr(reader, "count") else None


def _existing(path: Path) -> Path:
    if not path.is_file():  # Opening a pipe would wait for ever.
        raise InputError("there is no such file. Check the path.")
    if not path.stat().st_size:
        raise InputError("the file is empty. Copy or export it again.")
    return path


def _check_some(points: int | None) -> None:
    if points == 0:
        raise InputError("the file holds no points. Remove it, or export it again.")
