"""What a 3D detector must know of its data."""

import numpy as np

from pointflow.config.detection3d import Detection3dExperiment
from pointflow.data.detection.batches import feature_widths
from pointflow.data.shards import Shards
from pointflow.errors import InputError
from pointflow.records import Facts


def detection_facts(experiment: Detection3dExperiment, shards: Shards) -> Facts:
    manifest, first = shards.manifest, shards[0]
    if "boxes" not in first or not ("xyz" in first or "depth" in first):
        raise InputError(f"{shards.folder} has no scenes with 3D boxes, which detection3d needs.")
    if experiment.uses_images and "depth" not in first:
        raise InputError(
            f"{shards.folder} has no images. Set model.cascade to `3d-3d`, or use votenet."
        )
    if experiment.sampling.colour and not ("colour" in first or "image" in first):
        raise InputError(f"{shards.folder} has no colours. Set sampling.colour to false.")
    if (
        not any(len(shards[row]["labels"]) for row in shards.rows("test"))
        and "test" in manifest.counts
    ):
        raise InputError(
            f"No test scene of {shards.folder} has a box, so there would be nothing to score. "
            "Check the dataset's `classes`."
        )
    return {
        "classes": manifest.classes,
        "inputs": feature_widths(experiment.sampling),
        "templates": _templates(shards).tolist(),
        "upright": manifest.facts.get("upright_boxes", False),
        "annotations": manifest.facts.get("annotations", ""),
    }


def _templates(shards: Shards) -> np.ndarray:
    """The published sizes, or else each class's median in training."""
    classes = shards.manifest.classes
    rows = [shards[row] for row in shards.rows("train")]
    if rows and not any(len(row["labels"]) for row in rows):
        raise InputError(
            f"No training scene of {shards.folder} has a box. Check the dataset's `classes`."
        )
    if published := shards.manifest.facts.get("size_templates"):
        return np.array(published)
    if not rows:  # The weights then come from a parent, with its templates.
        return np.ones((len(classes), 3))
    sizes, labels = (np.concatenate([row[key] for row in rows]) for key in ("boxes", "labels"))
    # A class with no example takes the median of all.
    examples = (
        sizes[labels == label] if label in labels else sizes for label in range(len(classes))
    )
    return np.array([np.median(each[:, 3:6], axis=0) for each in examples]).clip(0.01)
