"""Which scenes train, which validate and which test."""

from collections import defaultdict
from functools import lru_cache
from itertools import compress

import numpy as np

from pointflow.data.scenes.covering import Patch, patches
from pointflow.data.scenes.crops import Cropper
from pointflow.data.scenes.scene import Scene, scenes_of
from pointflow.data.shards import Shards
from pointflow.data.splits import hold_out, hold_out_areas
from pointflow.errors import InputError


@lru_cache(maxsize=2)
def partition(shards: Shards, validation: float, fold: str | None) -> dict[str, list[Scene]]:
    """By split. With a `fold`, that group is the test split, and all the others train."""
    scenes = defaultdict(list)
    for scene in all_scenes(shards):
        split, group = scene.tiles[0]["split"], scene.tiles[0]["group"]
        if fold is not None and split != "unlabelled":
            split = "test" if group == fold else "train"
        scenes[split].append(scene)
    if not scenes["train"]:
        raise InputError(f"{shards.folder} has no scan to train on. Add some, and ingest it again.")
    if validation and not scenes["validation"]:
        scenes["train"], scenes["validation"] = _carve(scenes["train"], validation)
    return scenes


@lru_cache(maxsize=2)
def scored_patches(
    shards: Shards, validation: float, fold: str | None, split: str, cropper: Cropper
) -> list[Patch]:
    """Those with something to score. The first is pictured, so the small ones come last."""
    listed = [
        patch
        for scene in partition(shards, validation, fold)[split]
        for patch in patches(scene, cropper)
        if scene.labelled[patch.tiles].any()
    ]
    largest = max((patch.size for patch in listed), default=0)
    return sorted(listed, key=lambda patch: patch.size < largest / 10)


@lru_cache(maxsize=2)
def all_scenes(shards: Shards) -> list[Scene]:
    if "low" not in shards[0]:
        raise InputError(
            f"{shards.folder} holds shapes, and segmentation needs the tiles of scans. "
            "Use `format: scans`, or make your dataset's rows with pointflow.data.scans."
        )
    return scenes_of(shards[row] for row in range(len(shards)))


def _carve(scenes: list[Scene], fraction: float) -> tuple[list[Scene], list[Scene]]:
    """Whole groups or whole scans, if that share is one or more of them. Or areas of each scan."""
    for key in ("group", "name"):  # a group may be the rescans of one room
        owners = [scene.tiles[0][key] or scene.name for scene in scenes]
        if fraction * len(names := sorted(set(owners))) >= 1:
            held = set(compress(names, hold_out(names, [0] * len(names), fraction, "validation")))
            masks = [
                np.full(len(scene.tiles), owner in held)
                for scene, owner in zip(scenes, owners, strict=True)
            ]
            break
    else:
        masks = [
            hold_out_areas(scene.name, len(scene.tiles), fraction, "validation") for scene in scenes
        ]
    pairs = list(zip(scenes, masks, strict=True))
    training = [scene.only(~mask) for scene, mask in pairs if not mask.all()]
    return training, [scene.only(mask) for scene, mask in pairs if mask.any()]
