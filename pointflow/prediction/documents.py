"""A prediction as JSON."""

from typing import Any

from pydantic_core import to_jsonable_python

from pointflow.data.frames.box_file import boxes_json


def to_document(prediction: Any) -> dict[str, Any]:
    """Its fields by name, except that boxes come one by one, each with its label."""
    fields = to_jsonable_python(prediction, fallback=lambda array: array.tolist())
    if "boxes" not in fields:
        return fields
    if "scores" not in fields:
        return boxes_json(prediction.boxes, prediction.labels, prediction.confidence)
    columns = (fields[name] for name in ("labels", "codes", "boxes", "scores"))
    keys = ("label", "code", "corners", "confidence")
    return {"boxes": [dict(zip(keys, box, strict=True)) for box in zip(*columns, strict=True)]}
