"""The label codes in a user's own scans, and the classes that they stand for."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from pointflow.config.datasets import ScanFolderSettings
from pointflow.data.formats import Cloud
from pointflow.data.scans.features import field, listing
from pointflow.errors import InputError

_USUAL_FIELDS = (
    *("classification", "label", "labels", "class", "classes", "class_id", "category"),
    *("semantic", "semantic_label", "sem_class", "segment"),
)
_ASPRS = {
    1: "unclassified",
    2: "ground",
    3: "low vegetation",
    4: "medium vegetation",
    5: "high vegetation",
    6: "building",
    9: "water",
    10: "rail",
    11: "road surface",
    13: "wire guard",
    14: "wire conductor",
    15: "transmission tower",
    16: "wire connector",
    17: "bridge deck",
    19: "overhead structure",
    20: "ignored ground",
    21: "snow",
    22: "temporal exclusion",
}
_ASPRS_UNLABELLED = (0, 7, 18)  # never classified, low noise, high noise
_MOST_CLASSES = 1000
_COMPARED_POINTS = 10_000
_CONVINCING = 10  # points for each code, on average


class LabelCodes:
    """One file's label field."""

    def __init__(self, cloud: Cloud, path: Path, settings: ScanFolderSettings) -> None:
        self.path = path
        self.name = _field_name(cloud, path, settings.label)
        self.is_asprs = self.name == "classification" and (
            path.suffix.lower() in (".las", ".laz") or field(cloud, "return_number") is not None
        )
        self.values = field(cloud, self.name)
        if self.values is None or self.values.shape[1:] not in ((), (1,)):
            raise InputError(
                f"{path} has no label field `{self.name}` with one number for each point "
                f"{listing(cloud)}. Set the dataset's `label` to the field of class codes."
            )
        for feature in settings.features or ():
            if field(cloud, feature) is self.values:
                raise InputError(
                    f"`{feature}` holds the labels of {path}, so as a feature it would give the "
                    "answers away. Remove it from the dataset's `features`."
                )
        self._codes = self.values.reshape(-1)
        self._counted = np.isfinite(self._codes)
        if (withheld := field(cloud, "withheld")) is not None:
            self._counted &= withheld == 0
        named = {code for codes in settings.codes.values() for code in codes}
        unlabelled = {*settings.ignore, *(_ASPRS_UNLABELLED if self.is_asprs else ())}
        self.present = [
            code
            for code in self._distinct()
            if code in named or (code >= 0 and code not in unlabelled)
        ]

    def _distinct(self) -> list[int]:
        codes = np.unique(self._codes[self._counted])
        if len(codes) > _MOST_CLASSES or (codes % 1).any():
            raise InputError(
                f"{self.path}: `{self.name}` does not look like class codes, having {len(codes):,} "
                f"values from {codes[0]:g} to {codes[-1]:g}. Set the dataset's `label` to a field "
                f"of whole numbers, with at most {_MOST_CLASSES:,} different ones."
            )
        return [int(code) for code in codes]

    def decide(self, values: np.ndarray) -> bool:
        """Whether all points of a code have the same `values`, as in a file painted by class."""
        some = np.flatnonzero(self._counted)[:: 1 + len(values) // _COMPARED_POINTS]
        codes, values = self._codes[some], values[some]
        _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
        convincing = len(first) > 1 and len(some) >= _CONVINCING * len(first)
        return convincing and np.array_equal(values, values[first][inverse])

    def to_classes(self, classes: dict[str, list[int]]) -> np.ndarray:
        """(N,) int16 indices into `classes`, and -1 for the unlabelled."""
        indices = {code: index for index, codes in enumerate(classes.values()) for code in codes}
        if unknown := [code for code in self.present if code not in indices]:
            count = np.isin(self._codes, unknown).sum()
            raise InputError(
                f"{self.path}: {count:,} points have a `{self.name}` that is in no class: "
                f"{', '.join(map(str, unknown))}. Add each code to the dataset's `classes`, or to "
                f"its `ignore`, as in `ignore: {unknown}`."
            )
        labels = np.full(len(self._codes), -1, np.int16)
        for code in self.present:
            labels[self._counted & (self._codes == code)] = indices[code]
        return labels


def name_classes(codes: Iterable[int], is_asprs: bool) -> dict[str, list[int]]:
    """A class for each code."""
    names = _ASPRS if is_asprs else {}
    return {names.get(code, f"class {code}"): [code] for code in sorted(codes)}


def _field_name(cloud: Cloud, path: Path, given: str | None) -> str:
    if given:
        return given.lower()
    found = {name: values for name in _USUAL_FIELDS if (values := field(cloud, name)) is not None}
    # Every LAS file has a classification, even if its labels are in a field of their own.
    names = [name for name, values in found.items() if values.any()] or list(found)[-1:]
    if len(names) != 1:
        rivals = " or ".join(names)
        problem = f"could be labelled by {rivals}" if names else "has no label field of numbers"
        raise InputError(
            f"{path} {problem} {listing(cloud)}. "
            "Set the dataset's `label` to the field of class codes."
        )
    return names[0]
