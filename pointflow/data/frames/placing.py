"""Stands a user's frame upright, and places its boxes in it."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from pointflow.data.frames.axes import Axes, is_upside_down, level, world_axes
from pointflow.data.frames.box_file import Box, to_array
from pointflow.data.frames.description import Description
from pointflow.data.frames.frame import Frame
from pointflow.data.repairs import Repair
from pointflow.errors import InputError

_UPS = {"z": [0, 0, 1], "y": [0, 1, 0], "-y": [0, -1, 0], "-z": [0, 0, -1]}
_FLIPS = {"opencv": [1, 1, 1], "opengl": [1, -1, -1]}

_SAMPLED = 20_000  # pixels, to find what the boxes hold
_NEAR = 0.25  # times a box's longest side
_SEEN = 0.001  # of the points, inside a box that frames share
_WIDEST, _LONGEST = 10, 100  # metres, for a box's middle side and its longest


def orient(path: Path, description: Description) -> tuple[np.ndarray, dict[str, Axes]]:
    """The camera's rotation, and the axes that boxes could be in. The first are the default."""
    if description.pose is None:
        down = np.array(description.gravity)
        down /= np.linalg.norm(down)
        mend = "An accelerometer at rest reads the opposite of gravity: negate it"
    else:
        assert description.world_up and description.camera_axes
        pose, up = np.array(description.pose), np.array(_UPS[description.world_up], float)
        left, _, right = np.linalg.svd(pose[:3, :3])  # Undoes the rounding of its entries.
        to_world = left @ right * _FLIPS[description.camera_axes]
        down = -up @ to_world
        mend = "Check `world_up` and `camera_axes`, and that the pose is from camera to world"
    if is_upside_down(down) and not description.upside_down:
        raise InputError(
            f"{path} has the camera upside down. {mend}. "
            'If it really was, add `"upside_down": true`.'
        )
    rotation = level(down)
    choices = {"level": Axes(), "camera": Axes(rotation.T)}
    if description.pose is not None:
        choices = {"world": world_axes(to_world @ rotation.T, pose[:3, 3], up)} | choices
    return rotation, choices


def with_shared_boxes(frame: Frame, boxes: list[Box], origin: Path) -> Frame:
    """Of the boxes of a whole recording, those that this frame sees."""
    upright, xyz = frame.axes.to_upright(_in_metres(boxes, origin)), _some_points(frame)
    return _with(frame, upright, boxes, _points_in(upright, xyz, 0) > _SEEN * len(xyz))


def with_own_boxes(
    frame: Frame, boxes: list[Box], path: Path, choices: dict[str, Axes], repairs: list[Repair]
) -> Frame:
    """A few boxes may lie where the sensor read nothing. If most do, their axes are wrong."""
    given, xyz = _in_metres(boxes, path), _some_points(frame)

    def near(axes: Axes) -> np.ndarray:
        return _points_in(axes.to_upright(given), xyz, _NEAR) > 0

    far = ~near(frame.axes)
    if len(xyz) and far.sum() > len(far) / 2:
        used = next(name for name, axes in choices.items() if axes is frame.axes)
        fitting = [name for name, axes in choices.items() if near(axes).mean() > 0.5]
        mend = (
            f'They would fit with `"box_axes": "{fitting[0]}"`.'
            if fitting
            else "Check their axes, that they are in metres, and the camera's pose or gravity."
        )
        raise InputError(
            f"{path}: {far.sum()} of its {len(far)} boxes are far from every point, taken in "
            f"{used} axes, first the `{boxes[far.argmax()].label}`. {mend}"
        )
    if far.any():
        repairs.append(Repair("Boxes left out as far from every point", str(path), int(far.sum())))
    return _with(frame, frame.axes.to_upright(given), boxes, ~far)


def _with(frame: Frame, upright: np.ndarray, boxes: list[Box], kept: np.ndarray) -> Frame:
    names = [boxes[index].label for index in np.flatnonzero(kept)]
    return replace(frame, boxes=upright[kept].astype(np.float32), names=names)


def _in_metres(boxes: list[Box], path: Path) -> np.ndarray:
    for box in boxes:
        if sorted(box.size)[1] > _WIDEST or max(box.size) > _LONGEST:
            sides = " x ".join(f"{side:g}" for side in box.size)
            raise InputError(f"{path} has a `{box.label}` of {sides} m. Give boxes in metres.")
    return to_array(boxes)


def _some_points(frame: Frame) -> np.ndarray:
    read = np.flatnonzero(frame.depth)
    # Drawn at random, since a stride can fall into step with the rows and miss whole columns.
    some = np.random.default_rng(0).choice(read, min(len(read), _SAMPLED), replace=False)
    return frame.points(some)


def _points_in(boxes: np.ndarray, xyz: np.ndarray, margin: float) -> np.ndarray:
    """(K,) counts. `margin` is a share of each box's longest side."""
    counts = np.zeros(len(boxes), int)
    for index, box in enumerate(boxes):
        cos, sin = np.cos(box[6]), np.sin(box[6])
        local = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]]) @ (xyz - box[:3]).T
        reach = box[3:6, None] / 2 + margin * box[3:6].max()
        counts[index] = (abs(local) <= reach).all(axis=0).sum()
    return counts
