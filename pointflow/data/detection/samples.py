"""One draw of a scene's points, with its boxes and, for a frame, its image."""

from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from pointflow.config.detection3d import DetectionSampling
from pointflow.data.frames.frame import Frame
from pointflow.data.shards import Row


@dataclass(frozen=True)
class BoxedCloud:
    """A scene that has no image."""

    xyz: np.ndarray
    colour: np.ndarray | None = None  # (n, 3) uint8
    instance: np.ndarray | None = None  # (n,): each point's row of `boxes`, or -1
    boxes: np.ndarray = field(default_factory=lambda: np.empty((0, 7), np.float32))
    labels: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))


Scene = Frame | BoxedCloud


@dataclass(frozen=True)
class View:
    colour: np.ndarray  # (H, W, 3) uint8
    depth: np.ndarray  # (H, W) metres, or 0
    rays: np.ndarray  # (3, 3): takes depth * (column, row, 1) to the axes of the sample's points
    pixels: np.ndarray  # (P, 2): the column and the row of each of the sample's points


@dataclass(frozen=True)
class Sample:
    xyz: np.ndarray  # (P, 3) in random order, as ball query needs
    boxes: np.ndarray  # (G, 7)
    labels: np.ndarray
    colour: np.ndarray | None = None  # (P, 3) float32 in [0, 1]
    instance: np.ndarray | None = None
    view: View | None = None


def read_scene(row: Row) -> Scene:
    if "xyz" not in row:
        return Frame.from_row(row)
    return BoxedCloud(
        row["xyz"], row.get("colour"), row.get("instance"), row["boxes"], row["labels"]
    )


def draw(
    scene: Scene, settings: DetectionSampling, with_view: bool, random: np.random.Generator
) -> Sample:
    if isinstance(scene, BoxedCloud):
        picks = _pick(len(scene.xyz), settings.points, random)
        colour = scene.colour[picks] if settings.colour and scene.colour is not None else None
        instance = None if scene.instance is None else scene.instance[picks]
        sample = Sample(scene.xyz[picks], scene.boxes, scene.labels, instance=instance)
    else:
        read = np.flatnonzero(scene.depth.ravel() > 0)
        pixels = read[_pick(len(read), settings.points, random)]
        colour = scene.colour.reshape(-1, 3)[pixels] if settings.colour else None
        view = _view(scene, pixels, settings.image_side) if with_view else None
        sample = Sample(scene.points(pixels), scene.boxes, scene.labels, view=view)
    return sample if colour is None else replace(sample, colour=colour / np.float32(255))


def _pick(available: int, count: int, random: np.random.Generator) -> np.ndarray:
    """A point repeats only once all have been taken."""
    return np.resize(random.choice(available, min(available, count), replace=False), count)


def view_size(frame: Frame, side: int) -> tuple[int, int]:
    """Height and width, once the longer is at most `side`."""
    height, width = frame.depth.shape
    zoom = min(1, side / max(height, width))
    return max(1, round(zoom * height)), max(1, round(zoom * width))


def _view(frame: Frame, pixels: np.ndarray, side: int) -> View:
    full, (height, width) = frame.depth.shape, view_size(frame, side)
    colour = Image.fromarray(frame.colour).resize((width, height), Image.Resampling.BILINEAR)
    # Depth takes the nearest pixel, since a blend across an edge would lie on nothing.
    rows, columns = (
        _rescale(np.arange(height), height, full[0]),
        _rescale(np.arange(width), width, full[1]),
    )
    down, across = full[0] / height, full[1] / width
    own_rows, own_columns = np.divmod(pixels, full[1])
    return View(
        colour=np.asarray(colour),
        depth=frame.depth[rows].take(columns, axis=1),
        rays=frame.camera.rays
        @ [[across, 0, (across - 1) / 2], [0, down, (down - 1) / 2], [0, 0, 1]],
        pixels=np.c_[_rescale(own_columns, full[1], width), _rescale(own_rows, full[0], height)],
    )


def _rescale(indices: np.ndarray, size: int, new_size: int) -> np.ndarray:
    """The pixel of the new size that holds each one's centre."""
    return (2 * indices + 1) * new_size // (2 * size)
