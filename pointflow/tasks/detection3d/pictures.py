"""A scene's true and found boxes, on its image and on its cloud."""

from collections.abc import Callable, Iterable
from itertools import product, repeat

import numpy as np
import torch
from PIL import Image

from pointflow import ops
from pointflow.data.detection.samples import Scene
from pointflow.data.frames.frame import Frame
from pointflow.models.boxes import Objects
from pointflow.tasks.examples import Example, Mistakes, View, box_edges
from pointflow.tasks.figures import Outline, Picture

_WIDTH, _HEIGHT = 400, 300
_OVERLAP = 0.25
# From x, y, z to across, down and distance, for an eye high above and behind the camera.
_EYE = np.array([[1, 0, 0], [0, -0.82, 0.57], [0, -0.57, -0.82]])
_NEAREST = 0.05  # metres in front of the camera


def on_image(frame: Frame, found: Objects, mask: np.ndarray | None, name: str) -> list[Picture]:
    """`mask` is the segmentation, if the model has one, at any size."""
    image = Image.fromarray(frame.colour)
    image.thumbnail((_WIDTH, _WIDTH))
    pixels, zoom = np.asarray(image), image.width / frame.depth.shape[1]

    def project(edges: np.ndarray) -> np.ndarray:
        depths = frame.camera.project(edges)[2]
        edges, depths = (each[depths.max(axis=1) > _NEAREST] for each in (edges, depths))
        # An end behind the camera moves along its edge, to just in front.
        shares = (_NEAREST - depths).clip(0) / np.abs(np.diff(depths)).clip(1e-9)
        columns, rows, _ = frame.camera.project(
            edges + shares[..., None] * (edges[:, ::-1] - edges)
        )
        return (np.stack([columns, rows], axis=-1) + 0.5) * zoom

    pictures = _true_and_found(frame, found, pixels, project, name)
    if mask is None:
        return pictures
    resized = Image.fromarray(mask.astype(np.int32)).resize(image.size, Image.Resampling.NEAREST)
    return [*pictures, Picture("Segmentation", pixels, mask=np.asarray(resized))]


def on_cloud(scene: Scene, xyz: np.ndarray, found: Objects, name: str) -> list[Picture]:
    seen = xyz @ _EYE
    low, high = np.percentile(seen[:, :2], [0.5, 99.5], axis=0)
    zoom = 0.9 * np.min([_WIDTH, _HEIGHT] / (high - low).clip(1e-3))

    def project(points: np.ndarray) -> np.ndarray:
        return ((points @ _EYE)[..., :2] - (low + high) / 2) * zoom + [_WIDTH / 2, _HEIGHT / 2]

    xyz = xyz[np.argsort(-seen[:, 2], kind="stable")]  # the nearest are painted last
    shades = np.interp(xyz[:, 2], np.percentile(xyz[:, 2], [1, 99]), [205, 40])
    pixels = np.full((_HEIGHT, _WIDTH, 3), 255, np.uint8)
    dots = project(xyz).astype(int)[:, None] + list(product((0, 1), repeat=2))
    inside = ((dots >= 0) & (dots < [_WIDTH, _HEIGHT])).all(axis=2)
    pixels[dots[inside][:, 1], dots[inside][:, 0]] = shades[inside.nonzero()[0], None]
    return _true_and_found(scene, found, pixels, project, name)


def mistakes(scene: Scene, found: Objects) -> Mistakes:
    ours, true = (torch.tensor(each.boxes, dtype=torch.float32) for each in (found, scene))
    overlaps = ops.box_iou(ours[:, None], true[None]).numpy()
    return Mistakes.of(overlaps * (found.labels[:, None] == scene.labels), _OVERLAP)


def example(
    scene: Scene, xyz: np.ndarray, found: Objects, name: str, classes: list[str]
) -> Example:
    made, rule = mistakes(scene, found), f"at an IoU of {_OVERLAP}"
    views = [View(xyz, made.panels(*_outlines(scene, found, np.asarray), rule))]
    if isinstance(scene, Frame):
        true, detected = on_image(scene, found, None, name)
        views.append(View(true.pixels, made.panels(true.outlines, detected.outlines, rule)))
    return Example(name, made.note, classes, views)


def _true_and_found(
    scene: Scene,
    found: Objects,
    pixels: np.ndarray,
    project: Callable[[np.ndarray], np.ndarray],
    name: str,
) -> list[Picture]:
    true, detected = _outlines(scene, found, project)
    return [Picture(f"True: {name[-40:]}", pixels, true), Picture("Found", pixels, detected)]


def _outlines(
    scene: Scene, found: Objects, project: Callable[[np.ndarray], np.ndarray]
) -> tuple[list[Outline], list[Outline]]:
    def of(objects: Objects | Scene, texts: Iterable[str]) -> list[Outline]:
        edges = map(project, box_edges(objects.boxes))
        return list(map(Outline, edges, objects.labels.tolist(), texts))

    return of(scene, repeat("")), of(found, map("{:.2f}".format, found.confidence))
