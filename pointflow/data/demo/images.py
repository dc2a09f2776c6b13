"""Views of the furniture as photos with 2D boxes, in the layout of COCO 2017."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pointflow.config.datasets import GeneratedSettings
from pointflow.data.demo.rendering import CLASSES, View, random_view


def write_images(folder: Path, settings: GeneratedSettings) -> int:
    """Returns how many were written."""
    (folder / "annotations").mkdir(parents=True)
    categories = [{"id": label + 1, "name": name} for label, name in enumerate(CLASSES)]
    for part, (split, count) in enumerate({"val": settings.test, "train": settings.train}.items()):
        (folder / split).mkdir()
        images, boxes = [], []
        for number in range(1, count + 1):
            view = random_view(np.random.default_rng([settings.seed, part, number]), settings.width)
            name, (height, width) = f"{split}-{number:06}.jpg", view.instances.shape
            Image.fromarray(view.colour).save(folder / split / name, quality=90, subsampling=0)
            images.append({"id": number, "file_name": name, "width": width, "height": height})
            boxes += [{"image_id": number, **box} for box in _visible_boxes(view)]
        annotations = [{"id": number, **box} for number, box in enumerate(boxes, start=1)]
        content = {"images": images, "annotations": annotations, "categories": categories}
        (folder / "annotations" / f"instances_{split}.json").write_text(json.dumps(content))
    return settings.test + settings.train


def _visible_boxes(view: View) -> list[dict[str, Any]]:
    """As in COCO, a box holds what can be seen of an object, and the area counts those pixels."""
    boxes = []
    for index, label in enumerate(view.labels.tolist()):
        pixels = np.argwhere(view.instances == index)[:, ::-1]
        if len(pixels):
            box = [*pixels.min(axis=0).tolist(), *(np.ptp(pixels, axis=0) + 1).tolist()]
            boxes.append({"category_id": label + 1, "bbox": box, "area": len(pixels), "iscrowd": 0})
    return boxes
