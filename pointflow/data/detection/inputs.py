"""A user's frame or cloud as a scene to detect in."""

import numpy as np

from pointflow.config.detection3d import Detection3dExperiment
from pointflow.data.detection.samples import BoxedCloud, Scene
from pointflow.data.formats import Cloud
from pointflow.data.frames.frame import Frame
from pointflow.data.scans.features import feature
from pointflow.errors import InputError


def to_scene(
    given: Frame | Cloud, name: str, experiment: Detection3dExperiment
) -> tuple[Scene, np.ndarray]:
    """The scene, and the float64 origin from which it is measured."""
    if isinstance(given, Frame):
        if not (given.depth > 0).any():
            raise InputError(f"{name} has no depth reading.")
        return given, np.zeros(3)
    if experiment.uses_images:
        raise InputError(
            f"{name} is a cloud, and this model also needs its image. Pass a frame's folder."
        )
    kept = np.flatnonzero(np.isfinite(given.xyz).all(axis=1))
    if not len(kept):
        raise InputError(f"{name} has no finite point.")
    origin = given.xyz[kept].min(axis=0)
    xyz = (given.xyz[kept] - origin).astype(np.float32)
    colour = (
        feature("colour", given, kept, xyz, name, {}, []) if experiment.sampling.colour else None
    )
    return BoxedCloud(xyz, colour), origin
