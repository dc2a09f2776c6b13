"""3D boxes as JSON: users' labels, and what `predict` writes."""

import math
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveFloat, field_validator

from pointflow.data.frames.json_file import JsonObject

Vector = Annotated[list[float], Field(min_length=3, max_length=3)]

_DECIMALS = 6


class Box(JsonObject):
    label: str
    centre: Vector
    size: Annotated[list[PositiveFloat], Field(min_length=3, max_length=3)]
    yaw: float
    confidence: Annotated[float, Field(ge=0, le=1)] | None = None

    @field_validator("label")
    @classmethod
    def _tidy(cls, label: str) -> str:
        label = " ".join(label.split())
        if not label or {"Cc", "Cs"} & set(map(unicodedata.category, label)):
            raise ValueError("give the class's name, in printable characters.")
        return unicodedata.normalize("NFC", label)

    @field_validator("yaw")
    @classmethod
    def _check_radians(cls, yaw: float) -> float:
        if abs(yaw) > math.tau + 0.02:  # A full turn may be rounded up.
            raise ValueError(f"{yaw:g} is over a full turn. Give it in radians, not degrees.")
        return yaw


class _BoxFile(JsonObject):
    boxes: list[Box]


def read_boxes(path: str | Path) -> tuple[np.ndarray, list[str], np.ndarray | None]:
    """(K, 7) float64 boxes in the file's axes, their class names, and their confidences.

    Those are None if no box has one. Otherwise a box without one has 1.
    """
    boxes = _BoxFile.read(Path(path)).boxes
    given = [box.confidence for box in boxes]
    confidence = np.array([1.0 if each is None else each for each in given])
    scored = any(each is not None for each in given)
    return to_array(boxes), [box.label for box in boxes], confidence if scored else None


def to_array(boxes: Sequence[Box]) -> np.ndarray:
    return np.array([[*box.centre, *box.size, box.yaw] for box in boxes], float).reshape(-1, 7)


def boxes_json(
    boxes: np.ndarray, labels: Sequence[str], confidence: np.ndarray | None = None
) -> dict[str, Any]:
    """What `read_boxes` reads."""
    boxes = np.array(boxes, float).reshape(-1, 7)
    boxes[:, 6] = (boxes[:, 6] + math.pi) % math.tau - math.pi
    entries = [
        {"label": label, "centre": box[:3], "size": box[3:6], "yaw": box[6]}
        for label, box in zip(labels, boxes.round(_DECIMALS).tolist(), strict=True)
    ]
    if confidence is not None:
        for entry, score in zip(entries, confidence, strict=True):
            entry["confidence"] = round(float(score), _DECIMALS)
    return {"boxes": entries}
