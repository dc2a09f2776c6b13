"""The classes among which `predict` chooses, and their vectors."""

from collections.abc import Iterable, Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Any

import numpy as np

from pointflow.config.classes import plain
from pointflow.config.zero_shot import VectorFile, Vocabulary
from pointflow.data.word_vectors import class_vectors, unit
from pointflow.errors import InputError

Vectors = dict[str, np.ndarray]

_SAME = 0.99  # the least cosine between a vector and a rounded copy of it


class Candidates:
    def __init__(self, own: Vectors, words: Mapping[str, str]) -> None:
        """`own` are the model's classes, and `words` what was looked up for some of them."""
        self._own, self._words = own, words
        self._width = len(next(iter(own.values())))
        self._searched: dict[str, Vectors] = {}

    def vectors(self, classes: Any, files: Any) -> Vectors:
        if files is not None and (classes is None or isinstance(classes, Mapping)):
            raise InputError("`vectors` is only searched for names. List them in `classes`.")
        classes = self._own if classes is None else classes
        listed = isinstance(classes, Iterable) and not isinstance(classes, str)
        names = list(classes) if listed else []
        if not names or not all(isinstance(name, str) for name in names):
            raise InputError("`classes` should list class names, or map them to their vectors.")
        given = classes if isinstance(classes, Mapping) else self._look_up(names, files)
        return {name: self._checked(given[name], name) for name in names}

    def _look_up(self, names: list[str], files: Any) -> Vectors:
        alike = {plain(name): vector for name, vector in self._own.items()}
        known = {name: alike[plain(name)] for name in names if plain(name) in alike} | self._own
        new = [name for name in names if name not in known]
        if files is not None:
            return self._search(new, _parse(files)) | known
        if new:
            raise InputError(
                f"The model has no vector for `{new[0]}`. Pass `vectors`, a file to look it up in."
            )
        return known

    def _search(self, names: list[str], files: list[VectorFile]) -> Vectors:
        if (key := repr((names, files))) not in self._searched:
            own = {self._words.get(name, name): vector for name, vector in self._own.items()}
            found = class_vectors(names, files, Path(), own, "Give `classes` another word")
            vectors = {word: self._checked(each.vector, word) for word, each in found.items()}
            common = [word for word in own if word in vectors]
            differing = [word for word in common if own[word] @ vectors[word] < _SAME]
            # A few may differ within one embedding, by taking another spelling or a mean of words.
            if differing and 2 * len(differing) >= len(common):
                raise InputError(
                    f"The vector of `{differing[0]}` in {' or '.join(each.path for each in files)} "
                    f"is not the model's ({len(differing)} of the {len(common)} classes in both "
                    "differ). Use the embedding that it was trained with."
                )
            self._searched[key] = vectors
        return self._searched[key]

    def _checked(self, given: Any, name: str) -> np.ndarray:
        try:
            vector = np.asarray(given, np.float64)
        except (TypeError, ValueError):
            raise InputError(
                f"`classes` should map `{name}` to {self._width} numbers. To look words up, "
                "list them in `classes`, and pass `vectors`."
            ) from None
        if vector.shape != (self._width,):
            raise InputError(
                f"The model takes vectors of width {self._width}, and that of `{name}` has the "
                f"shape {vector.shape}. Use the embedding that it was trained with."
            )
        return unit(vector, name)


def _parse(files: Any) -> list[VectorFile]:
    try:
        return Vocabulary.parse({"vectors": _as_in_yaml(files)}, "").vectors
    except InputError as error:
        raise InputError(str(error).removeprefix("params.yaml: ")) from None


def _as_in_yaml(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _as_in_yaml(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_as_in_yaml(each) for each in value]
    return fspath(value) if isinstance(value, PathLike) else value
