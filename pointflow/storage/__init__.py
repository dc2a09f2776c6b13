"""Whole-or-nothing writes: a reader sees the old output or the new one, never a part."""

import errno
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from pointflow.storage.s3 import S3Path

Location = Path | S3Path


@contextmanager
def whole_file(path: Location) -> Iterator[BinaryIO]:
    """Yields an empty file, which takes the place of `path` if the block succeeds."""
    if isinstance(path, S3Path):
        with path.open("wb") as file:
            yield file
        return
    partial = _beside(path, "partial")
    with _explaining_a_full_disk(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
            _flush(partial)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def write_file(path: Location, content: bytes | str) -> None:
    with whole_file(path) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def copy_file(source: Location, target: Location) -> None:
    with source.open("rb") as original, whole_file(target) as copy:
        shutil.copyfileobj(original, copy, 16 * 2**20)


def remove_folder(folder: Location) -> None:
    if isinstance(folder, S3Path):
        folder.remove_folder()
    else:
        shutil.rmtree(folder)


def write_json(path: Path, value: Any) -> None:
    write_file(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


@contextmanager
def whole_folder(path: Path) -> Iterator[Path]:
    """Yields an empty folder, which takes the place of `path` if the block succeeds."""
    partial, replaced = _beside(path, "partial"), _beside(path, "replaced")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        with _explaining_a_full_disk(path):
            partial.mkdir(parents=True)
            yield partial
            for file in filter(Path.is_file, partial.rglob("*")):
                _flush(file)
        if path.exists():
            shutil.rmtree(replaced, ignore_errors=True)
            path.rename(replaced)
        partial.rename(path)
        shutil.rmtree(replaced, ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def json_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def without_credentials(text: str) -> str:
    """Drops each URI's user and password. Secret keys often hold a `/` that nobody escaped."""
    return re.sub(r"(?<=://)(?:[^/\s:@]*:\S*|[^/\s]*)@", "", text)


@contextmanager
def _explaining_a_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise OSError(
            f"Cannot write {path}: the disk is full. What was there is unchanged. "
            "Free some space, and run this again."
        ) from None


def _beside(path: Path, state: str) -> Path:
    # A fixed name, so that the next attempt clears what a killed one left.
    return path.with_name(f".{path.name}.{state}")


def _flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
