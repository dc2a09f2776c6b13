"""The label codes in a user's own scans, and the classes that they stand for."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from pointflow.config.datasets import ScanFolderSettings
from pointflow.data import formats
from pointflow.data.formats import Cloud
from pointflow.data.repairs import Repair
from pointflow.data.scans.features import field, listing
from pointflow.errors import InputError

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


class NoLabelsError(InputError):
    """A file that was never labelled, rather than one whose labels are in doubt."""


class LabelCodes:
    """The label field `name` of a file, or of a run of its points."""

    def __init__(self, cloud: Cloud, path: Path, name: str, settings: ScanFolderSettings) -> None:
        self.cloud, self.path, self.name = cloud, path, name
        self._ignores_others = settings.ignore == "others"
        self.is_asprs = self.name == "classification" and (
            path.suffix.lower() in (".las", ".laz") or field(cloud, "return_number") is not None
        )
        self.values = field(cloud, self.name)
        if self.values is None or self.values.shape[1:] not in ((), (1,)):
            raise _no_field(cloud, path, name)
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
        unlabelled = {*settings.ignored, *(_ASPRS_UNLABELLED if self.is_asprs else ())}
        if path.suffix.lower() == ".bin":  # KITTI's
            unlabelled.add(0)
        self.present = {  # how many points have each code
            code: count
            for code, count in self._count().items()
            if code in named or (code >= 0 and code not in unlabelled)
        }

    def _count(self) -> dict[int, int]:
        codes, counts = np.unique(self._codes[self._counted], return_counts=True)
        if len(codes) > _MOST_CLASSES or (codes % 1).any():
            raise InputError(
                f"{self.path}: `{self.name}` does not look like class codes, having {len(codes):,} "
                f"values from {codes[0]:g} to {codes[-1]:g}. Set the dataset's `label` to a field "
                f"of whole numbers, with at most {_MOST_CLASSES:,} different ones."
            )
        return {int(code): int(count) for code, count in zip(codes, counts, strict=True)}

    def decide(self, values: np.ndarray) -> bool:
        """Whether all points of a code have the same `values`, as in a file painted by class."""
        some = np.flatnonzero(self._counted)[:: 1 + len(values) // _COMPARED_POINTS]
        codes, values = self._codes[some], values[some]
        _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
        convincing = len(first) > 1 and len(some) >= _CONVINCING * len(first)
        return convincing and np.array_equal(values, values[first][inverse])

    def to_classes(self, classes: dict[str, list[int]], repairs: list[Repair]) -> np.ndarray:
        """(N,) int16 indices into `classes`, and -1 for the unlabelled."""
        indices = {code: index for index, codes in enumerate(classes.values()) for code in codes}
        unknown = [code for code in self.present if code not in indices]
        if unknown and not self._ignores_others:
            count = sum(self.present[code] for code in unknown)
            raise InputError(
                f"{self.path}: {count:,} points have a `{self.name}` that is in no class: "
                f"{', '.join(map(str, unknown))}. Add each code to the dataset's `classes`, or to "
                f"its `ignore`, as in `ignore: {unknown}`."
            )
        for code in unknown:
            what = f"Points ignored for their code {code}, which is in no class"
            repairs.append(Repair(what, str(self.path), self.present[code]))
        labels = np.full(len(self._codes), -1, np.int16)
        for code in self.present.keys() & indices:
            labels[self._counted & (self._codes == code)] = indices[code]
        return labels


def labelled_runs(
    path: Path, settings: ScanFolderSettings, points: int = 2**20, every: int = 1
) -> Iterator[LabelCodes]:
    """The runs of `formats.stream`, all labelled by the same field."""
    name = (settings.label or "").lower()
    for run in formats.stream(path, points, every):
        name = name or _label_field(run, path, formats.stream(path, points, every))
        yield LabelCodes(run, path, name, settings)


def name_classes(codes: Iterable[int], is_asprs: bool) -> dict[str, list[int]]:
    """A class for each code."""
    names = _ASPRS if is_asprs else {}
    return {names.get(code, f"class {code}"): [code] for code in sorted(codes)}


def usual_fields(cloud: Cloud) -> dict[str, np.ndarray]:
    fields = {name: field(cloud, name) for name in formats.LABEL_FIELDS}
    return {name: values for name, values in fields.items() if values is not None}


def _label_field(cloud: Cloud, path: Path, runs: Iterable[Cloud]) -> str:
    """If `cloud` is only a part of its file, the file's `runs` decide between its fields."""
    found = list(usual_fields(cloud))
    in_doubt = len(found) > 1 and (formats.count(path) or 0) > len(cloud.xyz)
    parts = map(usual_fields, runs if in_doubt else [cloud])
    # Every LAS file has a classification, even if its labels are in a field of their own.
    filled = {name for fields in parts for name, values in fields.items() if values.any()}
    names = [name for name in found if name in filled] or found[-1:]
    if not names:
        raise _no_field(cloud, path, "")
    if len(names) > 1:
        raise InputError(
            f"{path} could be labelled by {' or '.join(names)} {listing(cloud)}. "
            "Set the dataset's `label` to the field of class codes."
        )
    return names[0]


def _no_field(cloud: Cloud, path: Path, name: str) -> InputError:
    for key, values in cloud.attributes.items():
        is_wanted = key.removeprefix("scalar_") in ([name] if name else formats.LABEL_FIELDS)
        if is_wanted and (field(cloud, key) is None or values.size != len(values)):
            return InputError(
                f"{path}: `{key}` is not one number for each point. Store each class as a whole "
                "number, and name the numbers in the dataset's `classes`."
            )
    problem = f"{path} has no label field {f'`{name}`' if name else 'of numbers'} {listing(cloud)}."
    if not cloud.attributes:
        return NoLabelsError(
            f"{problem} Export it with each point's class code in a field `label`, as PLY, LAS or "
            "CSV. Whole objects to classify need a folder for each class instead."
        )
    has_others = any(values.any() for values in usual_fields(cloud).values())
    return (InputError if has_others else NoLabelsError)(
        f"{problem} Set the dataset's `label` to the field of class codes."
    )
