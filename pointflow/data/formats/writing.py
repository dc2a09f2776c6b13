"""A scan again, with a class and a confidence for each point."""

import re
from collections.abc import Iterable
from itertools import product
from pathlib import Path

import numpy as np

from pointflow.data.formats.labels import Labels
from pointflow.data.formats.reading import count, format_of, module, naming, read
from pointflow.errors import InputError
from pointflow.storage import whole_file, write_file

_HOLD_NO_LABELS = ("e57", "obj", "off", "stl")
_HIGHEST_CODE = 2**31 - 1


def labelled_name(source: str | Path) -> str:
    """The output's file name. `chair.off` gives `chair.off.ply`, lest it meet a `chair.ply`."""
    source = Path(source)
    with naming(source):
        if (kind := format_of(source)) in _HOLD_NO_LABELS:
            return f"{source.name}.ply"
        if kind == "las" and source.is_file() and module("las_writer").must_expand(source):
            return f"{source.name}.las"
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
) -> int:
    """Writes `target` whole or not at all, in the format that `labelled_name` says.

    `codes` and `confidence` are (N,), in the file's order. The code -1 leaves a point unlabelled.
    Returns how many points kept their class, as LAS's noise and withheld points do.
    """
    source, target = Path(source), Path(target)
    check_codes(source, {int(codes.min(initial=0)), int(codes.max(initial=0))} - {-1})
    _check_spared(source, target)
    if (kind := format_of(source)) == "las":
        with whole_file(target) as out, naming(source):
            file = module(kind).LasFile(source)
            _check_length(file.count, codes, confidence)
            return module("las_writer").write(file, out, codes, confidence)
    cloud = read(source)
    _check_length(len(cloud.xyz), codes, confidence)
    labels = Labels.of(cloud, codes, confidence)
    with whole_file(target) as out, naming(source), np.errstate(all="ignore"):
        if kind in _HOLD_NO_LABELS:
            module("ply_writer").convert(cloud, out, labels)
        elif kind == "kitti":
            out.write(source.read_bytes())
            _write_companions(source, target, labels)
        else:
            del cloud
            module(f"{kind}_writer").write(source, out, labels)
    return 0


def _write_companions(source: Path, target: Path, labels: Labels) -> None:
    kitti = module("kitti")
    files = {
        target.with_suffix(f".{suffix}"): content
        for suffix, content in kitti.labelled_companions(source, labels).items()
    }
    for old, new in product(kitti.companions(source).values(), files):
        _check_spared(old, new)
    for path, content in files.items():
        write_file(path, content)


def _check_spared(source: Path, target: Path) -> None:
    if target.exists() and target.samefile(source):
        raise InputError(f"{target} is an input, and would be overwritten. Choose another folder.")


def _check_length(points: int, codes: np.ndarray, confidence: np.ndarray) -> None:
    if not codes.shape == confidence.shape == (points,):
        raise ValueError(f"{codes.shape} codes and {confidence.shape} confidences, for {points:,}")
