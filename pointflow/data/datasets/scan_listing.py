"""Finds the scans in a user's folder, and the split that each one's place gives it."""

import re
from collections.abc import Sequence
from pathlib import Path

from pointflow.data import formats
from pointflow.data.datasets import Source
from pointflow.data.datasets.folders import split_of, train_by_default, walk
from pointflow.errors import InputError

_PROSE = re.compile(r"((read_?me|licen[cs]e).*|notes|classes|class_names)\.txt", re.IGNORECASE)


def list_scans(folder: Path) -> tuple[list[Source], list[str]]:
    """The sources, and notes for the user."""
    files = list(walk(folder))
    scans = scans_among(files)
    # KITTI's label files are read with their scans.
    skipped = sorted(file for file in set(files) - set(scans) if file.suffix.lower() != ".label")
    notes = [
        f"Skipped {len(skipped)} that are not scans, such as {file.relative_to(folder)}."
        for file in skipped[:1]
    ]
    if not scans:
        example = f" It holds {skipped[0].relative_to(folder)}." if skipped else ""
        raise InputError(
            f"{folder} has no scans.{example} Put labelled files there, with one of these "
            f"suffixes: {' '.join(sorted(formats.SUFFIXES))}"
        )
    sweeps = {path for path in scans if _is_sweep(path)}
    labelled = {path.parent.parent for path in files if path.suffix.lower() == ".label"}
    if labelled and (bare := {path for path in sweeps if path.parent.parent not in labelled}):
        notes.append(f"Skipped {len(bare):,} of sequences with no labels, such as {min(bare)}.")
        scans = [path for path in scans if path not in bare]
    return train_by_default([_source(path, folder) for path in scans]), notes


def scans_among(files: Sequence[Path]) -> list[Path]:
    """Beside KITTI's sweeps lie text files of poses and times, which are no scans."""
    readable = [file for file in files if file.suffix.lower() in formats.SUFFIXES]
    return list(filter(_is_sweep, readable)) or [
        file for file in readable if not _PROSE.fullmatch(file.name)
    ]


def _is_sweep(path: Path) -> bool:
    return path.suffix.lower() == ".bin" and path.parent.name.lower() == "velodyne"


def _source(path: Path, folder: Path) -> Source:
    file = path.relative_to(folder)
    sequence = file.parent.parent.as_posix() if _is_sweep(path) else ""
    return Source(path, file.as_posix(), split_of(path, folder), group=sequence)
