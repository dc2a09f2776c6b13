"""Images with their true and their detected boxes."""

import numpy as np

from pointflow.data.images.annotated import AnnotatedImage, clip, to_corners
from pointflow.data.images.augment import fitted, resized
from pointflow.tasks.detection2d.detections import Found
from pointflow.tasks.figures import Outline, Picture

_SIDE = 400  # pixels at most, which keeps the report small
_EDGES = np.array([[0, 1, 2, 1], [2, 1, 2, 3], [2, 3, 0, 3], [0, 3, 0, 1]]).reshape(4, 2, 2)


def side_by_side(
    image: AnnotatedImage, found: Found, classes: list[str], threshold: float
) -> list[Picture]:
    size = fitted(image.size, min(_SIDE, *image.size), _SIDE)
    pixels, scale = resized(image.decode(), size), np.tile(np.divide(size, image.size), 2)
    corners, labels = image.annotations.learnable(image.size)
    true = [
        Outline(box[_EDGES], label)
        for box, label in zip(corners * scale, labels.tolist(), strict=True)
    ]
    corners = clip(to_corners(found.boxes), image.size)[0] * scale
    detected = [
        Outline(box[_EDGES], label, f"{classes[label]} {score:.2f}")
        for box, label, score in zip(corners, found.labels.tolist(), found.scores, strict=True)
        if score >= threshold
    ]
    return [
        Picture(image.name.rpartition("/")[2], pixels, true),
        Picture(f"Scores from {threshold:g}", pixels, detected),
    ]
