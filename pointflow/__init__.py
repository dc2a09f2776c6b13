"""Deep learning on 3D data, from raw files to compared models."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pointflow.data.formats import Cloud
    from pointflow.prediction.predictor import Predictor

__all__ = ["load", "read"]


def read(path: str | Path) -> "Cloud":
    """A point or mesh file: `.xyz` (N, 3) float64, and `.attributes` by name."""
    from pointflow.data import formats

    return formats.read(path)


def load(folder: str | Path, seed: int | None = None, allow: Collection[str] = ()) -> "Predictor":
    """A trained model, by default that of its first seed.

    A folder that names a `package.module:Class` of its own opens only if `allow` names it too.
    """
    from pointflow.prediction.predictor import Predictor

    return Predictor(Path(folder), seed, allow)


def __getattr__(name: str) -> object:
    if name != "ops":
        raise AttributeError(f"module 'pointflow' has no attribute {name!r}")
    from importlib import import_module

    return import_module("pointflow.ops")
