"""The furniture as OFF meshes in ModelNet's layout, with its attributes beside them."""

from pathlib import Path

import numpy as np

from pointflow.config.datasets import GeneratedSettings
from pointflow.data.demo.attributes import write_attributes
from pointflow.data.demo.furniture import CLASSES
from pointflow.data.formats import write_off


def write_meshes(folder: Path, settings: GeneratedSettings) -> int:
    """Returns how many were written."""
    splits = ["train"] * settings.train + ["test"] * settings.test
    for label, (name, make) in enumerate(CLASSES.items()):
        for number, split in enumerate(splits, start=1):
            piece = make(np.random.default_rng([settings.seed, label, number]))
            path = folder / name / split / f"{name}_{number:04}.off"
            path.parent.mkdir(parents=True, exist_ok=True)
            write_off(path, *piece.mesh())
    write_attributes(folder / "attributes.vec")
    return len(CLASSES) * len(splits)
