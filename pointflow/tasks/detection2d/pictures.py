"""Images with their true and their detected boxes."""

import numpy as np
from faster_coco_eval.core.mask import iou

from pointflow.data.images.annotated import AnnotatedImage, Annotations, clip, to_corners
from pointflow.data.images.augment import fitted, resized
from pointflow.tasks.detection2d.detections import Found
from pointflow.tasks.examples import Example, Mistakes, View
from pointflow.tasks.figures import Outline, Picture

_SIDE = 400  # pixels at most, which keeps the report small
_OVERLAP = 0.5
_EDGES = np.array([[0, 1, 2, 1], [2, 1, 2, 3], [2, 3, 0, 3], [0, 3, 0, 1]]).reshape(4, 2, 2)


def side_by_side(
    image: AnnotatedImage, found: Found, classes: list[str], threshold: float
) -> list[Picture]:
    size = fitted(image.size, min(_SIDE, *image.size), _SIDE)
    pixels, scale = resized(image.decode(), size), np.tile(np.divide(size, image.size), 2)
    single = ~image.annotations.crowds
    corners = clip(to_corners(image.annotations.boxes[single]), image.size)[0]
    labels = image.annotations.labels[single]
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


def mistakes(truth: Annotations, found: Found, threshold: float) -> Mistakes:
    """Of the single objects. A detection within a crowd of its class is not false."""
    kept = found.scores >= threshold
    overlaps = np.reshape(
        iou(found.boxes[kept].tolist(), truth.boxes.tolist(), truth.crowds.tolist()),
        (kept.sum(), len(truth.boxes)),
    ) * (found.labels[kept, None] == truth.labels)
    false, missed = Mistakes.of(overlaps[:, ~truth.crowds], _OVERLAP)
    return Mistakes(false & (overlaps[:, truth.crowds] < _OVERLAP).all(axis=1), missed)


def example(image: AnnotatedImage, found: Found, classes: list[str], threshold: float) -> Example:
    true, detected = side_by_side(image, found, classes, threshold)
    made = mistakes(image.annotations, found, threshold)
    panels = made.panels(true.outlines, detected.outlines, f"at an IoU of {_OVERLAP}")
    return Example(image.name, made.note, classes, [View(true.pixels, panels)])
