"""One frame's own folder, as SUNRGBD.zip holds it."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from pointflow.data.datasets.sunrgbd import files
from pointflow.data.datasets.sunrgbd.conventions import to_boxes, to_camera, to_metres
from pointflow.data.frames.axes import VIEW_ALONG_Y
from pointflow.data.frames.camera import Camera
from pointflow.data.frames.frame import Frame
from pointflow.errors import InputError

ANNOTATION = "annotation3Dfinal/index.json"


def read_frame(folder: str | Path) -> Frame:
    """The folder's image, depth and camera, without boxes."""
    folder = Path(folder)
    image = _only(folder, "image", *files.IMAGE_SUFFIXES)
    return read_pictures(image, _only(folder, "depth", ".png"), _read_camera(folder))


def read_pictures(image_file: Path, depth_file: Path, camera: Camera) -> Frame:
    image, shape = files.read_image(image_file)
    with files.reading(depth_file), Image.open(depth_file) as picture:
        if not picture.mode.startswith("I"):
            raise ValueError("it is not a 16-bit grey image, as a depth map must be")
        depth = to_metres(np.asarray(picture))
    if depth.shape != shape:
        raise InputError(
            f"{depth_file} is {depth.shape[1]} x {depth.shape[0]} pixels, but {image_file} is "
            f"{shape[1]} x {shape[0]}. Use a pair that is aligned pixel for pixel."
        )
    return Frame(image, depth, camera)


def read_annotation(folder: Path) -> tuple[list[str], np.ndarray]:
    """The class names and (K, 7) v1 boxes, as the annotation tool saved them."""
    with files.reading(file := folder / ANNOTATION):
        # A deleted object leaves a null, and a name may end in flags, as in `chair:occluded`.
        objects = json.loads(files.read_text(file))["objects"]
        drawn = [each for each in objects if each and each.get("polygon")]
        names = [each["name"].partition(":")[0] for each in drawn]
        return names, to_boxes(np.array([_as_stored(each["polygon"][0]) for each in drawn]))


def _as_stored(polygon: dict[str, Any]) -> list[float]:
    """A footprint that starts with its front edge, and a range of Y, which points down."""
    first, second, third, *_ = np.array([polygon["X"], polygon["Z"]], float).T
    top, bottom = -polygon["Ymin"], -polygon["Ymax"]
    sizes = np.array([np.hypot(*second - first), np.hypot(*third - second), top - bottom])
    return [*(first + third) / 2, (top + bottom) / 2, *sizes / 2, *(second - third)]


def _only(folder: Path, kind: str, *suffixes: str) -> Path:
    found = files.files_in(folder / kind, *suffixes)
    if len(found) != 1:
        raise InputError(
            f"{folder / kind} holds {len(found)} {suffixes[0]} files, not one. A frame is a folder "
            "with image/*.jpg, depth/*.png, extrinsics/*.txt and intrinsics.txt."
        )
    return found[0]


def _read_camera(folder: Path) -> Camera:
    if not (poses := files.files_in(folder / "extrinsics", ".txt")):
        raise InputError(
            f"{folder / 'extrinsics'} holds no .txt file, so the camera's tilt is unknown. "
            "Add its 3 x 4 matrix: the identity, for a level camera."
        )
    with files.reading(poses[-1]):  # They are named by date, and the latest counts.
        rotation = files.read_numbers(poses[-1], 12, 9).reshape(3, -1)[:, :3]
    with files.reading(file := folder / "intrinsics.txt"):
        intrinsics = files.read_numbers(file, 9)
    with files.reading(folder):
        return to_camera(intrinsics, VIEW_ALONG_Y @ rotation @ VIEW_ALONG_Y.T)
