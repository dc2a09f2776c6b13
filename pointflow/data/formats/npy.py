"""NumPy's NPY: an (N, 3 or more) table, or records with fields x, y and z."""

import io
import math
import warnings

import numpy as np
from numpy.lib import format as npy_format

from pointflow.data.formats.cloud import Cloud, Field, assemble, name_columns
from pointflow.data.formats.damage import as_damage, check_records, check_room
from pointflow.errors import InputError

_FEW = 16  # Fewer points than this, with more columns than this, is a table on its side.


def count(head: bytes, size: int) -> int | None:
    shape, _, dtype, start = _header(head)
    check_room(math.prod(shape) * dtype.itemsize, 1, size - start, "data bytes")
    return shape[0] if shape else None


def parse(data: bytes) -> Cloud:
    return assemble(point_fields(load(data)))


def load(data: bytes) -> np.ndarray:
    """Unlike `numpy.load`, allocates nothing on the header's word."""
    shape, fortran, dtype, start = _header(data)
    check_records(math.prod(shape) * dtype.itemsize, 1, data[start:], "data bytes")
    with as_damage("the NPY header is not valid"):
        values = np.frombuffer(data, dtype, math.prod(shape), start)
        return values.reshape(shape, order="F" if fortran else "C")


def _header(data: bytes) -> tuple[tuple[int, ...], bool, np.dtype, int]:
    """The shape, whether it is in Fortran's order, the type, and where the values begin."""
    stream = io.BytesIO(data)
    # The header is Python source, so its parser fails in many ways.
    with as_damage("the NPY header is not valid"), warnings.catch_warnings(action="ignore"):
        if npy_format.read_magic(stream) == (1, 0):
            shape, fortran, dtype = npy_format.read_array_header_1_0(stream)
        else:
            shape, fortran, dtype = npy_format.read_array_header_2_0(stream)
        if min(shape, default=0) < 0:
            raise ValueError(f"its shape is {shape}")
    if dtype.hasobject:
        raise InputError(
            "the array holds pickled objects, and loading those could run code. "
            "Save it as plain numbers."
        )
    return shape, fortran, dtype, stream.tell()


def point_fields(array: np.ndarray) -> list[Field]:
    """The fields of an array that has a row per point."""
    if array.dtype.names and array.ndim == 1:
        return [(name, array[name]) for name in array.dtype.names]
    if array.ndim != 2 or array.shape[1] < 3 or len(array) < _FEW < array.shape[1]:
        raise InputError(
            f"the array has shape {array.shape}. Save one cloud, a row per point: (N, 3) or wider."
        )
    return name_columns(array)
