"""Which annotated 3D boxes cannot be used."""

import numpy as np

UNNAMED = "Boxes left out for a name that is not in `classes`"

_THINNEST = 0.001  # metres


def box_fault(box: np.ndarray, split: str) -> str | None:
    """Why a (7,) box is left out, worded for a `Repair`."""
    if not np.isfinite(box).all():
        return "Boxes left out for a missing or infinite number"
    # Test boxes stay, so that scores count the same objects as published ones.
    if split == "train" and box[3:6].min() < _THINNEST:
        return "Training boxes left out for a side under 1 mm"
    return None
