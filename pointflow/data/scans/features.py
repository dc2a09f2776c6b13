"""A scan's per-point inputs, in the same units whichever file they came from."""

from typing import TYPE_CHECKING

import numpy as np

from pointflow.data.repairs import Repair
from pointflow.data.scans.normals import estimate_normals, mesh_normals
from pointflow.errors import InputError
from pointflow.records import Facts

if TYPE_CHECKING:
    from pointflow.data.formats import Cloud

_RETURNS = ("return_number", "number_of_returns")
_WELL_KNOWN = {
    "colour": ("colour",),
    "intensity": ("intensity",),
    "returns": _RETURNS,
    "normal": ("normal",),
}


def stored_features(cloud: "Cloud", labels: np.ndarray | None) -> dict[str, bool]:
    """The well-known features that the file has, besides its `labels`, and whether each varies."""
    found = {}
    for key, names in _WELL_KNOWN.items():
        parts = [part for name in names if (part := field(cloud, name)) is not None]
        if len(parts) == len(names) and all(part is not labels and part.any() for part in parts):
            found[key] = any((part != part[0]).any() for part in parts)
    return found


def field(cloud: "Cloud", name: str) -> np.ndarray | None:
    """A numeric attribute, also under the prefix that CloudCompare gives it."""
    values = cloud.attributes.get(name, cloud.attributes.get(f"scalar_{name}"))
    return values if values is not None and values.dtype.kind in "biuf" else None


def listing(cloud: "Cloud") -> str:
    return f"(found: {', '.join(['x', 'y', 'z', *cloud.attributes])})"


def feature(
    key: str,
    cloud: "Cloud",
    kept: np.ndarray | slice,
    xyz: np.ndarray,
    name: str,
    facts: Facts,
    repairs: list[Repair],
) -> np.ndarray:
    """One column for the `kept` points, whose local coordinates are `xyz`."""

    def finite(values: np.ndarray) -> np.ndarray:
        if values.dtype.kind != "f" or (good := np.isfinite(values)).all():
            return values
        what = f"NaN or infinite values of `{key}` set to 0"
        repairs.append(Repair(what, name, int((~good).sum())))
        return np.where(good, values, 0)

    def stored(attribute: str, *width: int) -> np.ndarray:
        values = field(cloud, attribute)
        if values is None or values.shape[1:] != width:
            each = "3 numbers" if width else "one number"
            cause = f"it has no {attribute} with {each} for each point {listing(cloud)}"
        elif key in _WELL_KNOWN and not values.any():  # LAS has these fields, filled or not.
            cause = f"its {attribute} is all zero"
        else:
            return finite(values[kept])
        raise InputError(
            f"{name} lacks the feature `{key}`: {cause}. "
            "Export it with that field, or train without it in the dataset's `features`."
        )

    if key == "colour":
        return _to_bytes(stored("colour", 3), name)
    if key == "returns":
        return np.stack([stored(part).clip(0, 255).astype(np.uint8) for part in _RETURNS], axis=1)
    if key == "height":
        from pointflow.data.scans.ground import height_above_ground  # SciPy is slow to import.

        return height_above_ground(xyz)
    if key != "normal":
        return stored(key).astype(np.float32)
    if (normals := field(cloud, "normal")) is not None and normals.any():
        normals = stored("normal", 3)
    elif cloud.triangles is not None:
        normals = finite(mesh_normals(cloud.xyz, cloud.triangles)[kept])
    else:
        normals = estimate_normals(xyz, facts["normal_neighbours"])
    lengths = np.linalg.norm(normals, axis=1, keepdims=True)
    return (normals / np.where(lengths, lengths, 1)).astype(np.float32)


def _to_bytes(colour: np.ndarray, name: str) -> np.ndarray:
    """The values decide the range, and not their type: many LAS files put 8 bits in 16."""
    darkest, brightest = colour.min(), colour.max()
    if darkest < 0 or brightest > 65_535:
        raise InputError(
            f"{name} has colours from {darkest:g} to {brightest:g}. "
            "Store them from 0 to 1, to 255 or to 65,535."
        )
    if brightest >= 256:
        colour = colour // 256
    elif colour.dtype.kind == "f" and brightest < 2:  # Filters overshoot 1 a little.
        colour = (colour.clip(max=1) * 255).round()
    return colour.astype(np.uint8, copy=False)
