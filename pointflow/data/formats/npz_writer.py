"""Labelled NPZ: the same arrays, and two more."""

import zipfile
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pointflow.data.formats import npz, splicing
from pointflow.data.formats.labels import Labels


def write(source: Path, out: BinaryIO, labels: Labels) -> None:
    arrays = npz.load(source.read_bytes())
    points = npz.points_name(list(arrays))
    if (
        points is not None and points.lower() not in npz.POINTS
    ):  # It will no longer be the only array.
        arrays["points"], points = arrays.pop(points), "points"
    fields = arrays[points].dtype.names or () if points else ()
    kept, added = labels.beside([*fields, *arrays])
    if points and fields:
        columns = [arrays[points][field] for field in fields]
        arrays[points] = splicing.records(list(zip(kept, columns, strict=False)))
    # `numpy.savez` would take an array named "file" for its own argument.
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, array in [*zip(kept[len(fields) :], arrays.values(), strict=True), *added]:
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
