"""Finds and reads frames: a user's own, each with a JSON file, and SUN RGB-D's folders."""

import re
from pathlib import Path

from pointflow.data.datasets.folders import walk
from pointflow.data.frames.camera import Camera
from pointflow.data.frames.description import SHARED, describe
from pointflow.data.frames.frame import Frame
from pointflow.data.frames.json_file import LARGEST
from pointflow.data.frames.pictures import read_pictures
from pointflow.data.frames.placing import orient, with_own_boxes, with_shared_boxes
from pointflow.data.repairs import Repair

# Not parsed, so that a frame with a slip in its JSON is still found, and then refused by name.
_NAMES_AN_IMAGE = re.compile(rb'"(depth|colou?r)"\s*:\s*"[^"]*\.[a-z]{3,4}"', re.IGNORECASE)


def find_frames(path: str | Path) -> list[Path]:
    """The frames at or under a path: JSON files, and SUN RGB-D's folders."""
    path = Path(path)
    return [
        file if file.name != "intrinsics.txt" else file.parent
        for file in (walk(path) if path.is_dir() else [path])
        if is_frame_file(file) or (file != path and _marks_a_frame_folder(file))
    ]


def is_frame_file(file: Path) -> bool:
    """Whether it is a JSON file that names a colour or a depth image."""
    if file.suffix.lower() != ".json" or file.name == SHARED or not file.is_file():
        return False
    if file.stat().st_size > LARGEST:
        return False
    return bool(_NAMES_AN_IMAGE.search(file.read_bytes().replace(b"\0", b"")))  # UTF-16 too


def _marks_a_frame_folder(file: Path) -> bool:
    kinds = ("image", "depth", "extrinsics")
    return file.name == "intrinsics.txt" and all((file.parent / kind).is_dir() for kind in kinds)


def read_frame(
    path: str | Path, boxes: bool = True, repairs: list[Repair] | None = None, shared: bool = True
) -> Frame:
    """In upright axes at the camera. `axes` leads back to the user's.

    If `boxes` are asked for and the frame is labelled, it has them and their `names`.
    Without `shared`, no shared.json is looked for in the folders above it.
    """
    path = Path(path)
    if path.is_dir():
        from pointflow.data.datasets import sunrgbd  # SciPy is slow to import.

        return sunrgbd.read_frame(path)
    description, origins = describe(path, shared)
    rotation, choices = orient(path, description)
    image, depth, intrinsics = read_pictures(path, description)
    axes = choices[description.box_axes] if description.box_axes else next(iter(choices.values()))
    frame = Frame(image, depth, Camera(*intrinsics, rotation), axes=axes)
    if not boxes or description.boxes is None:
        return frame
    if origins["boxes"] != path:
        return with_shared_boxes(frame, description.boxes, origins["boxes"])
    repairs = [] if repairs is None else repairs
    return with_own_boxes(frame, description.boxes, path, choices, repairs)
