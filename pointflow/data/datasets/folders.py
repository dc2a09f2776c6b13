"""Lists a user's folders, in the same order on every machine."""

import os
from collections.abc import Iterator
from pathlib import Path

from pointflow.errors import InputError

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
