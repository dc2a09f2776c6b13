"""VoteNet's augmentation, applied alike to a sample's points, boxes and image."""

from dataclasses import replace

import numpy as np
from PIL import Image, ImageOps

from pointflow.config.detection3d import DetectionAugmentation
from pointflow.data.detection.samples import Sample, View


def augment(
    sample: Sample, random: np.random.Generator, settings: DetectionAugmentation, upright: bool
) -> Sample:
    """`upright` says that boxes must stay parallel to the axes."""
    signs = np.array(
        [-1 if axis in settings.mirror and random.random() < 0.5 else 1 for axis in "xy"]
    )
    angle = np.radians(settings.most_degrees(upright)) * random.uniform(-1, 1)
    scale = random.uniform(settings.scale[0], settings.scale[1])
    cos, sin = np.cos(angle), np.sin(angle)
    turn = np.array([[cos, -sin], [sin, cos]]) * signs
    matrix = np.eye(3, dtype=np.float32)
    matrix[:2, :2] = turn
    matrix *= scale

    centres, sizes, yaws = sample.boxes[:, :3], sample.boxes[:, 3:6] * scale, sample.boxes[:, 6]
    if upright:
        sizes[:, :2] = sizes[:, :2] @ np.abs(turn.T)
    else:
        x, y = turn @ [np.cos(yaws), np.sin(yaws)]
        yaws = np.arctan2(y, x)
    boxes = np.c_[centres @ matrix.T, sizes, yaws].astype(np.float32)

    view = sample.view
    if view:
        view = replace(view, rays=matrix @ view.rays)
        # The image follows the cloud's handedness.
        view = _mirrored(view) if signs.prod() < 0 else view
    sample = replace(sample, xyz=sample.xyz @ matrix.T, boxes=boxes, view=view)
    return _recoloured(sample, random) if settings.colour else sample


def _mirrored(view: View) -> View:
    last = view.depth.shape[1] - 1
    colour = np.asarray(ImageOps.mirror(Image.fromarray(view.colour)))
    rays = view.rays @ [[-1, 0, last], [0, 1, 0], [0, 0, 1]]
    return View(colour, view.depth[:, ::-1], rays, view.pixels * [-1, 1] + [last, 0])


def _recoloured(sample: Sample, random: np.random.Generator) -> Sample:
    gain = random.uniform(0.8, 1.2, 3).astype(np.float32)
    shift = random.uniform(-0.05, 0.05, 3).astype(np.float32)
    if view := sample.view:
        table = (gain[:, None] * np.arange(256) + 255 * shift[:, None]).round().clip(0, 255)
        image = Image.fromarray(view.colour).point(table.astype(int).ravel().tolist())
        sample = replace(sample, view=replace(view, colour=np.asarray(image)))
    if (colour := sample.colour) is not None:
        jitter, lit = (
            random.uniform(-0.025, 0.025, (len(colour), 1)),
            random.random((len(colour), 1)),
        )
        sample = replace(sample, colour=(colour * gain + shift + jitter).clip(0, 1) * (lit >= 0.3))
    return sample
