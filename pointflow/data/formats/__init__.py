"""One point cloud or mesh file to arrays.

Each format is a module with `parse(data: bytes) -> Cloud`. Its errors say where and why, and `read`
adds which file.
"""

from importlib import import_module
from pathlib import Path

import numpy as np

from pointflow.data.formats.cloud import Cloud
from pointflow.data.formats.off_writer import write_off
from pointflow.errors import InputError

__all__ = ["SUFFIXES", "Cloud", "read", "write_off"]

_MODULES = {
    ".csv": "text",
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
SUFFIXES = frozenset(_MODULES)


def read(path: str | Path) -> Cloud:
    """Reads a whole file, in the format that its suffix names, or raises `InputError`."""
    try:
        return _read(Path(path))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _read(path: Path) -> Cloud:
    module = _MODULES.get(path.suffix.lower())
    if module is None:
        raise InputError(f"unknown file type. Convert it to one of {', '.join(sorted(SUFFIXES))}.")
    try:
        if not path.is_file():  # Opening a pipe would wait for ever.
            raise InputError("there is no such file. Check the path.")
        data = path.read_bytes()
    except OSError as error:
        raise InputError(f"{error.strerror}. Check the path and its permissions.") from None
    if not data:
        raise InputError("the file is empty. Copy or export it again.")
    # Non-finite values are the caller's to judge, but NumPy warns when it casts some of them.
    with np.errstate(all="ignore"):
        cloud: Cloud = import_module(f"{__name__}.{module}").parse(data)
    if not len(cloud.xyz):
        raise InputError("the file holds no points. Remove it, or export it again.")
    return cloud
