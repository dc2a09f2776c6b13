"""Lists a user's folders, in the same order on every machine."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from pointflow.data.datasets import Source
from pointflow.errors import InputError

_Source = TypeVar("_Source", bound=Source)

SPLIT_FOLDERS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def is_litter(name: str) -> bool:
    """What operating systems and archivers leave behind."""
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    if (real := folder.resolve()) in above:
        raise InputError(f"{folder} is a link to a folder that holds it. Remove the link.")
    for path in sorted(folder.iterdir()):
        if is_litter(path.name):
            continue
        if (shown := os.fsencode(path.name).decode(errors="backslashreplace")) != path.name:
            raise InputError(f"The name of {folder / shown} is not in UTF-8. Rename it.")
        yield from walk(path, (*above, real)) if path.is_dir() else [path]


def split_of(file: Path, folder: Path) -> str:
    """The split that the folders between them name, or nothing."""
    names = file.relative_to(folder).parts[:-1]
    splits = {SPLIT_FOLDERS.get(name.lower(), "") for name in names} - {""}
    if len(splits) > 1:
        raise InputError(f"{file} is in the folders of two splits. Move it into one.")
    return max(splits, default="")


def train_by_default(sources: Sequence[_Source]) -> list[_Source]:
    """Those in no split are for training, unless a train folder puts that in doubt."""
    loose = [each for each in sources if not each.split]
    if loose and any(each.split == "train" for each in sources):
        raise InputError(
            f"{loose[0].path} is in no split, though there is a train folder. "
            "Move it into a train, val or test folder, or out of the dataset."
        )
    return [replace(each, split=each.split or "train") for each in sources]
