"""A scan again, with a class and a confidence for each point."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from pointflow.data.formats.labels import Labels
from pointflow.data.formats.reading import count, format_of, module, naming, read
from pointflow.errors import InputError

_HOLD_NO_LABELS = ("e57", "obj", "off", "stl")
_HIGHEST_CODE = 2**31 - 1


def labelled_name(source: str | Path) -> str:
    """The output's file name. `chair.off` gives `chair.off.ply`, lest it meet a `chair.ply`."""
    source = Path(source)
    with naming(source):
        if format_of(source) in _HOLD_NO_LABELS:
            return f"{source.name}.ply"
    return re.sub(r"(?i)(?<=.)\.copc(?=\.laz$)", "", source.name)


def check_codes(source: str | Path, codes: Iterable[int]) -> None:
    """Raises `InputError`, from the header alone, if the output could not hold one of the codes."""
    count(source := Path(source))
    with naming(source):
        highest, holder, mend = _HIGHEST_CODE, "a label field", "Train"
        if (kind := format_of(source)) == "las":
            file = module(kind).LasFile(source)
            highest = module("las_writer").highest_code(file)
            holder = f"LAS point format {file.header.point_format.id}"
            other = "LAS 1.4 with point format 6 or above" if highest < 255 else "PLY"
            mend = f"Convert the file to {other}, or train"
        elif kind == "kitti":
            highest, holder = 2**16 - 1, "a .label file"
        if wrong := sorted({int(code) for code in codes if not 0 <= code <= highest}):
            raise InputError(
                f"{holder} holds class codes from 0 to {highest:,}, and so not "
                f"{', '.join(map(str, wrong))}. {mend} with other codes in the dataset's `classes`."
            )


def write_labelled(
    source: str | Path, target: str | Path, codes: np.ndarray, confidence: np.ndarray
) -> None:
    """Writes `target` whole or not at all, in the format that `labelled_name` says.

    `codes` and `confidence` are (N,), in the file's order. The code -1 leaves a point unlabelled.
    """
    source, target = Path(source), Path(target)
    check_codes(source, {int(codes.min(initial=0)), int(codes.max(initial=0))} - {-1})
    check_spared(source, target)
    if (kind := format_of(source)) == "las":
        with whole_file(target) as out, naming(source):
            file = module(kind).LasFile(source)
            _check_length(file.count, codes, confidence)
            module("las_writer").write(file, out, codes, confidence)
        return
    cloud = read(source)
    _check_length(len(cloud.xyz), codes, confidence)
    labels = Labels.of(cloud, codes, confidence)
    with whole_file(target) as out, naming(source), np.errstate(all="ignore"):
        if kind in _HOLD_NO_LABELS:
            module("ply_writer").convert(cloud, out, labels)
        else:
            module(f"{kind}_writer").write(source, out, labels)


def check_spared(source: Path, target: Path) -> None:
    if target.exists() and target.samefile(source):
        raise InputError(f"{target} is an input, and would be overwritten. Choose another folder.")


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _check_length(points: int, codes: np.ndarray, confidence: np.ndarray) -> None:
    if not codes.shape == confidence.shape == (points,):
        raise ValueError(f"{codes.shape} codes and {confidence.shape} confidences, for {points:,}")
