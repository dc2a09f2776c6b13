"""A user's frame or cloud as a scene to detect in."""

from typing import TYPE_CHECKING

import numpy as np

from pointflow.config.detection3d import Detection3dExperiment
from pointflow.data.detection.samples import BoxedCloud, Scene
from pointflow.data.frames.axes import Axes
from pointflow.data.frames.frame import Frame
from pointflow.data.scans.features import feature, field, listing
from pointflow.errors import InputError

if TYPE_CHECKING:
    from pointflow.data.formats import Cloud

_WIDEST = 100  # times the longest size template


def to_scene(
    given: "Frame | Cloud", name: str, experiment: Detection3dExperiment, longest_object: float
) -> tuple[Scene, Axes]:
    """The scene, and how its axes lie in those of the input."""
    if isinstance(given, Frame):
        if given.depth.shape != given.colour.shape[:2]:
            raise InputError(f"{name} has a depth map and an image of different sizes.")
        read = np.isfinite(given.depth) & (given.depth > 0)
        if not read.any():
            raise InputError(f"{name} has no depth reading.")
        _check_extent(np.median(given.depth[read]), name, longest_object)
        return Frame(given.image, np.where(read, given.depth, 0), given.camera), given.axes

    if experiment.uses_images:
        raise InputError(
            f"{name} is a cloud, and this model also needs its image. Pass an RGB-D frame."
        )
    kept = np.flatnonzero(np.isfinite(given.xyz).all(axis=1))
    if not len(kept):
        raise InputError(f"{name} has no finite point.")
    low, origin, high = np.percentile(given.xyz[kept], [1, 50, 99], axis=0)
    _check_extent(max(high - low), name, longest_object)
    xyz = (given.xyz[kept] - origin).astype(np.float32)
    if not experiment.sampling.colour:
        return BoxedCloud(xyz), Axes(origin=origin)
    if (colour := field(given, "colour")) is None or not colour.any():
        raise InputError(
            f"{name} has no colours {listing(given)}. Export it with them, or train with "
            "sampling.colour set to false."
        )
    return BoxedCloud(xyz, feature("colour", given, kept, xyz, name, {}, [])), Axes(origin=origin)


def _check_extent(extent: float, name: str, longest_object: float) -> None:
    if extent > _WIDEST * longest_object:
        raise InputError(
            f"{name} spans {extent:,.0f} m, and the model's objects up to {longest_object:.1f} m. "
            "Convert it to metres, or cut it into scenes like those of the training."
        )
