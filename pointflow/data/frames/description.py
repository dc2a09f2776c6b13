"""A frame's JSON file, with the values that it takes from the shared.json files above it."""

from difflib import get_close_matches
from functools import lru_cache
from os.path import abspath
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from pointflow.data.frames.box_file import Box, Vector
from pointflow.data.frames.json_file import JsonObject
from pointflow.errors import InputError

SHARED = "shared.json"

_Pixels = Annotated[float, Field(gt=-1e6, lt=1e6)]

_ROUNDING = 0.01  # allowed in a rotation's entries
_NEEDED = {
    "colour": "the path of the colour image",
    "depth": "the path of the depth image",
    "intrinsics": "an object with fx, fy, cx and cy, in pixels",
    "depth_scale": "the metres in one unit of the depth image: 0.001 for millimetres",
}
_NEEDED_WITH_POSE = {
    "world_up": "the world's axis that points up: z in ROS, y in ARKit and ARCore",
    "camera_axes": "opencv if the pose's camera has y down and z forward, or opengl if it has y "
    "up and z backward, as in ARKit and ARCore",
}


class Intrinsics(JsonObject):
    fx: PositiveFloat
    fy: PositiveFloat
    cx: _Pixels
    cy: _Pixels
    width: PositiveInt | None = None
    height: PositiveInt | None = None


class Description(JsonObject):
    """Any key may be left to a shared file, so each is optional here."""

    colour: str | None = None
    depth: str | None = None
    intrinsics: Intrinsics | None = None
    depth_scale: PositiveFloat | None = None
    aligned: bool = False
    gravity: Vector | None = None
    pose: list[list[float]] | None = None
    world_up: Literal["z", "y", "-y", "-z"] | None = None
    camera_axes: Literal["opencv", "opengl"] | None = None
    upside_down: bool = False
    box_axes: Literal["level", "camera", "world"] | None = None
    boxes: list[Box] | None = None
    recording: Annotated[str, Field(min_length=1)] | int | None = None

    @field_validator("gravity")
    @classmethod
    def _check_gravity(cls, gravity: list[float] | None) -> list[float] | None:
        if gravity and not 1e-6 < max(map(abs, gravity)) < 1e9:
            raise ValueError("it has no direction. A level camera's is [0, 1, 0].")
        return gravity

    @field_validator("pose")
    @classmethod
    def _check_pose(cls, pose: list[list[float]] | None) -> list[list[float]] | None:
        if pose is None:
            return None
        if [len(row) for row in pose] not in ([4] * 3, [4] * 4):
            raise ValueError("give the camera-to-world matrix, as 3 or 4 rows of 4 numbers.")
        if not np.allclose(pose[3:] or [0, 0, 0, 1], [0, 0, 0, 1], atol=1e-6):
            raise ValueError("its last row is not 0, 0, 0, 1. If it lists columns, transpose it.")
        rotation = np.array(pose)[:3, :3]
        if abs(np.linalg.svdvals(rotation) - 1).max() > _ROUNDING:
            raise ValueError("its first three columns are not a rotation. Remove any scale.")
        if np.linalg.det(rotation) < 0:
            raise ValueError("it mirrors, and is not a rotation. Use right-handed axes.")
        return pose

    @model_validator(mode="after")
    def _check_spelling(self) -> Self:
        """A misspelt key would otherwise give way to a shared value, without a word."""
        absent = type(self).model_fields.keys() - self.model_fields_set
        for key in self.model_extra or {}:
            if nearest := get_close_matches(key, absent, n=1, cutoff=0.85):
                raise ValueError(f"`{key}` is unknown. Did you mean `{nearest[0]}`?")
        return self


def describe(path: Path, shared: bool = True) -> tuple[Description, dict[str, Path]]:
    """All that holds for a frame, and the file that gave each key. The nearest file wins."""
    values: dict[str, Any] = {}
    origins: dict[str, Path] = {}
    files = shared_files(path) if shared else []
    stated = [(file, _read_shared(file, file.stat().st_mtime_ns)) for file in files]
    for file, description in [*stated, (path, Description.read(path))]:
        for key in description.model_fields_set & Description.model_fields.keys():
            values[key], origins[key] = getattr(description, key), file
    merged = Description.model_construct(**values)
    _check_whole(merged, path)
    return merged, origins


def shared_files(path: Path) -> list[Path]:
    """Those in the folders that hold `path`, the outermost first."""
    folders = Path(abspath(path)).parents  # noqa: PTH100 - DVC may link a file to its cache
    return [file for folder in reversed(folders) if (file := folder / SHARED).is_file()]


@lru_cache(maxsize=64)
def _read_shared(file: Path, changed: int) -> Description:
    return Description.read(file)


def _check_whole(description: Description, path: Path) -> None:
    posed = description.pose is not None
    for key, meaning in (_NEEDED | (_NEEDED_WITH_POSE if posed else {})).items():
        if getattr(description, key) is None:
            raise InputError(f"{path} has no `{key}`. Add it, there or in {SHARED}: {meaning}.")
    if posed and description.gravity:
        raise InputError(f"{path} has both `gravity` and `pose`. Keep one.")
    if posed:
        return
    if not description.gravity:
        raise InputError(
            f"{path} does not say which way is up. Add `pose` or `gravity`, there or in {SHARED}: "
            "a level camera has `gravity` [0, 1, 0]."
        )
    if description.box_axes == "world":
        raise InputError(f"{path} has no `pose`, which `box_axes` world needs. Add it.")
    if description.camera_axes == "opengl":
        raise InputError(
            f"{path}: `camera_axes` is only for a pose. Remove it, and give `gravity` with "
            "x right, y down and z forward."
        )
