"""Reads users' JSON files, with errors that name the file and the key."""

import json
from pathlib import Path
from typing import Any, Self

from pydantic import ConfigDict

from pointflow.config.settings import Settings, wrong_setting
from pointflow.errors import InputError

LARGEST = 16 * 2**20  # bytes

_SPELLINGS = {"color": "colour", "center": "centre"}


class JsonObject(Settings):
    """Users may keep keys of their own beside ours."""

    model_config = ConfigDict(extra="allow")

    @classmethod
    def read(cls, path: Path) -> Self:
        values = read_json(path)
        try:
            return cls.parse(values, "")
        except InputError as error:
            problem = str(error).removeprefix(str(wrong_setting("", "")))
            raise InputError(f"{path}: {problem}") from None


def read_json(path: Path) -> Any:
    """With every key in lower case."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Check the path.")
    if path.stat().st_size > LARGEST:
        raise InputError(f"{path} is over {LARGEST >> 20} MB. Keep a JSON file for each scene.")
    try:
        return json.loads(path.read_bytes(), object_pairs_hook=_as_object)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} cannot be read as JSON: {error}. Correct it.") from None


def _as_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for written, value in pairs:
        key = _SPELLINGS.get(written.lower(), written.lower())
        if values.setdefault(key, value) is not value:
            raise ValueError(f"`{written}` is given twice")
    return values
