"""COCO's results format, in the ids of the user's own annotation file."""

import json
import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from pointflow.tasks.detection2d.detections import Found


def results_name(origin: str, model: str) -> str:
    """As COCO's server wants it: detections_test-dev2017_MODEL_results.json."""
    official = re.search(r"(val|test|test-dev)\d{4}$", PurePosixPath(origin).stem)
    split = official[0] if official and "% of " not in origin else "test"
    return f"detections_{split}_{re.sub('[^A-Za-z0-9]+', '-', model)}_results.json"


def results_text(images: Iterable[tuple[str, Found]], codes: list[int | str | None]) -> str:
    """`images` have their ids as JSON. A class with no code is not one of that file's."""
    entries = (
        {"image_id": json.loads(image), "category_id": codes[label], "bbox": box, "score": score}
        for image, found in images
        for box, label, score in zip(*(column.tolist() for column in found), strict=True)
        if codes[label] is not None
    )
    return "[\n" + ",\n".join(map(json.dumps, entries)) + "\n]\n"
