"""What a segmenter must know of its training scenes: their spacing, inputs and classes."""

from collections.abc import Sequence

import numpy as np
import torch

from pointflow import ops
from pointflow.config.experiments import SegmentationExperiment
from pointflow.config.scenes import Sampling
from pointflow.config.settings import suggest, wrong_setting
from pointflow.data.scenes.crops import Cropper
from pointflow.data.scenes.inputs import POSITIONS, Inputs
from pointflow.data.scenes.scene import Scene
from pointflow.data.scenes.voxels import voxelise
from pointflow.errors import InputError
from pointflow.records import Facts

_SAMPLES = 32  # tiles or crops, from which each estimate is made


def measure_scenes(
    experiment: SegmentationExperiment, scenes: Sequence[Scene], classes: list[str], has: list[str]
) -> Facts:
    """`has` names the dataset's features."""
    sampling, random = experiment.sampling, np.random.default_rng(0)
    names = _input_names(sampling, has)
    features = [name for name in names if name not in POSITIONS]
    tiles = [tile for scene in scenes for tile in scene.tiles]
    some = [tiles[each]["xyz"] for each in random.permutation(len(tiles))[:_SAMPLES]]
    voxel = _voxel_for(some) if sampling.voxel == "auto" else sampling.voxel
    voxels = sum(len(voxelise(xyz, None if sampling.column else voxel).counts) for xyz in some)
    density = sum(map(len, some)) / voxels

    cropper = Cropper(sampling.points, voxel, sampling.column, ["xyz", *features], density)
    sizes = np.array([scene.sizes.sum() for scene in scenes])
    drawn = [scenes[each] for each in random.choice(len(scenes), _SAMPLES, p=sizes / sizes.sum())]
    crops = [(cropper.draw(scene, random, np.eye(3)), scene) for scene in drawn]
    radii = [np.linalg.norm(crop.offsets[:, :2], axis=1).max() for crop, _ in crops]
    reach = max(float(np.median(radii)), voxel)
    inputs = Inputs(names, voxel, reach, sampling.signed_colour)

    counts = sum(np.bincount(tile["label"] + 1, minlength=len(classes) + 1)[1:] for tile in tiles)
    if not np.any(counts):
        raise InputError(f"No training point of {experiment.dataset} has a label. Check `classes`.")
    return {
        "inputs": names,
        "features": features,
        "input_width": inputs.sample(*crops[0])["inputs"].shape[1],
        "moments": inputs.measure(crops),
        "voxel": voxel,
        "density": density,
        "reach": reach,
        "class_weights": class_weights(experiment.loss.class_weights, classes, np.asarray(counts)),
    }


def class_weights(rule: str | dict[str, float], classes: list[str], counts: np.ndarray) -> list:
    if isinstance(rule, dict):
        for name in rule.keys() - classes:
            raise wrong_setting(
                "loss.class_weights", f"no class `{name}`. {suggest(name, classes)}"
            )
        return [rule.get(name, 1.0) for name in classes]
    shares = counts.clip(1) / counts.sum()
    rules = {
        "equal": np.ones(len(classes)),
        "log": 1 / np.log(1.2 + shares),
        "cube_root": np.cbrt(shares.max() / shares),
    }
    return rules[rule].tolist()


def _input_names(sampling: Sampling, has: list[str]) -> list[str]:
    if sampling.inputs == "auto":
        return [*has, "offset"]
    for name in sampling.inputs:
        if name not in (known := [*has, *POSITIONS]):
            problem = f"the dataset has no `{name}`. {suggest(name, known)}"
            raise wrong_setting("sampling.inputs", problem)
    return list(sampling.inputs)


def _voxel_for(tiles: Sequence[np.ndarray]) -> float:
    """One that holds about two points of a surface."""
    distinct = [torch.from_numpy(np.unique(xyz, axis=0)) for xyz in tiles]
    gaps = torch.cat([ops.knn(xyz, 5)[1][:, -1] for xyz in distinct])
    if not gaps.isfinite().any():
        raise wrong_setting("sampling.voxel", "the scans are too small to choose one from. Set it.")
    return float(f"{1.25 * gaps[gaps.isfinite()].median():.2g}")
