"""The fields that a labelled file gains, and what becomes of those that had their names."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import count

import numpy as np

from pointflow.data.formats.cloud import Cloud, Field

LABEL_FIELDS = (
    *("classification", "label", "labels", "class", "classes", "class_id", "category"),
    *("semantic", "semantic_label", "sem_class", "segment"),
)
"""The names under which labels are looked for."""
CONFIDENCE = "confidence"
_CLOUDCOMPARE = "scalar_"


@dataclass(frozen=True)
class Labels:
    name: str
    codes: np.ndarray
    confidence: np.ndarray

    @classmethod
    def of(cls, cloud: Cloud, codes: np.ndarray, confidence: np.ndarray) -> "Labels":
        """Named as the cloud's own labels are, so that training finds these and no rival."""
        spellings = (prefix + name for name in LABEL_FIELDS for prefix in ("", _CLOUDCOMPARE))
        found = {name: cloud.attributes[name] for name in spellings if name in cloud.attributes}
        numeric = [name for name, values in found.items() if values.dtype.kind in "biuf"]
        name = next(iter([name for name in numeric if found[name].any()] or numeric), "label")
        return cls(name, np.asarray(codes, "<i4"), known(confidence, codes >= 0).astype("<f4"))

    def beside(self, names: list[str]) -> tuple[list[str], list[Field]]:
        """A file's field names, changed where they are in the way, and the fields to add."""
        spelt = {name.lower(): name for name in names}
        added = {self.name: self.codes, CONFIDENCE: self.confidence}
        kept = [former(name, spelt) if name.lower() in added else name for name in names]
        return kept, [(spelt.get(name, name), values) for name, values in added.items()]


def former(name: str, taken: Collection[str]) -> str:
    """The name for a field's old values. Labelling a file again never displaces older ones."""
    prefix = _CLOUDCOMPARE if name.lower().startswith(_CLOUDCOMPARE) else ""
    first = f"{prefix}original_{name.lower().removeprefix(prefix)}"
    names = (f"{first}_{number}" if number > 1 else first for number in count(1))
    return next(name for name in names if name not in taken)


def known(confidence: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """A point with no label has a confidence of 0."""
    return np.where(labelled, confidence, np.float32(0))
