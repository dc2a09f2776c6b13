"""A scan's per-point inputs, in the same units whichever file they came from."""

from collections.abc import Sequence
from dataclasses import replace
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


def only_sources(cloud: "Cloud", keys: Sequence[str], name: str) -> "Cloud":
    """Without the attributes that these features do not need. It must have those that they do."""
    sources = {}
    for key in keys:
        for attribute in _WELL_KNOWN.get(key, () if key == "height" else (key,)):
            if key != "normal" or field(cloud, key) is not None:  # or else they are estimated
                sources[attribute] = _source(cloud, key, attribute, name)
    return replace(cloud, attributes=sources)


def feature(
    key: str,
    cloud: "Cloud",
    kept: np.ndarray | slice,
    xyz: np.ndarray,
    name: str,
    facts: Facts,
    repairs: list[Repair],
    whole: "Cloud | None" = None,
) -> np.ndarray:
    """One column for the `kept` points, whose local coordinates are `xyz`.

    If the cloud is a part of a scan, `whole` is a sample of all of it.
    """

    def finite(values: np.ndarray) -> np.ndarray:
        if values.dtype.kind != "f" or (good := np.isfinite(values)).all():
            return values
        what = f"NaN or infinite values of `{key}` set to 0"
        repairs.append(Repair(what, name, int((~good).sum())))
        return np.where(good, values, 0)

    def stored(attribute: str) -> np.ndarray:
        values, sample = (_source(each, key, attribute, name) for each in (cloud, whole or cloud))
        # LAS has these fields, filled or not.
        if key in _WELL_KNOWN and not (sample.any() or values.any()):
            raise _lacking(name, key, f"its {attribute} is all zero")
        return finite(values[kept])

    if key == "colour":
        sample = field(whole, key) if whole and whole is not cloud else None
        elsewhere = -np.inf if sample is None else sample.max(initial=0, where=sample < np.inf)
        return _to_bytes(stored(key), name, elsewhere)
    if key == "returns":
        return np.stack([stored(part).clip(0, 255).astype(np.uint8) for part in _RETURNS], axis=1)
    if key == "height":
        from pointflow.data.scans.ground import height_above_ground  # SciPy is slow to import.

        return height_above_ground(xyz)
    if key != "normal":
        return stored(key).astype(np.float32)
    if (normals := field(cloud, "normal")) is not None and normals.any():
        normals = stored("normal")
    elif cloud.triangles is not None:
        normals = finite(mesh_normals(cloud.xyz, cloud.triangles)[kept])
    else:
        normals = estimate_normals(xyz, facts["normal_neighbours"])
    lengths = np.linalg.norm(normals, axis=1, keepdims=True)
    return (normals / np.where(lengths, lengths, 1)).astype(np.float32)


def _source(cloud: "Cloud", key: str, attribute: str, name: str) -> np.ndarray:
    values, width = field(cloud, attribute), (3,) if key in ("colour", "normal") else ()
    if values is None or values.shape[1:] != width:
        each = "3 numbers" if width else "one number"
        cause = f"it has no {attribute} with {each} for each point {listing(cloud)}"
        raise _lacking(name, key, cause)
    return values


def _lacking(name: str, key: str, cause: str) -> InputError:
    return InputError(
        f"{name} lacks the feature `{key}`: {cause}. "
        "Export it with that field, or train without it in the dataset's `features`."
    )


def _to_bytes(colour: np.ndarray, name: str, brightest_elsewhere: float) -> np.ndarray:
    """The values decide the range, and not their type: many LAS files put 8 bits in 16."""
    darkest, brightest = colour.min(), max(colour.max(), brightest_elsewhere)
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
