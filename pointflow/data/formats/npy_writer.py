"""Labelled NPY: records, because the columns of a plain table have no names."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from pointflow.data.formats import npy, splicing
from pointflow.data.formats.labels import Labels


def write(source: Path, out: BinaryIO, labels: Labels) -> None:
    names, columns = zip(*npy.point_fields(npy.load(source.read_bytes())), strict=True)
    kept, added = labels.beside(list(names))
    np.save(out, splicing.records([*zip(kept, columns, strict=True), *added]))
