"""Colours a cloud by any of its attributes."""

from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from pointflow.data.formats import LABEL_FIELDS, Cloud
from pointflow.data.scans.features import feature
from pointflow.errors import InputError
from pointflow.report.colours import NEUTRAL, class_colours
from pointflow.report.packing import Paint

_FEW_VALUES = 20  # whole numbers with no more than these are taken for classes
_MOST_NAMED = 40
_SHADES = 255
_SCALE = [to_hex(each) for each in colormaps["viridis"](np.linspace(0.1, 1, _SHADES))]


class Colouring(NamedTuple):
    paint: Paint
    legend: list[tuple[str, str]]  # texts, and their colours


def attributes(cloud: Cloud) -> dict[str, np.ndarray]:
    """All that it can be coloured by, the most telling first: classes, colour, and then height."""
    found: dict[str, np.ndarray] = {}
    for name, values in cloud.attributes.items():
        columns = values.reshape(len(values), -1)
        if columns.shape[1] == 1:
            found[name] = columns[:, 0]
        elif name in ("colour", "normal") and columns.shape[1] == 3:
            found[name] = columns
        else:
            found |= {f"{name}_{place}": each for place, each in enumerate(columns.T, start=1)}
    found |= dict(zip("xyz", cloud.xyz.T, strict=True))
    first = [*filter(_is_label, found), "colour"]
    telling = [name for name in first if name in found and varies(found[name])]
    return {name: found[name] for name in [*telling, "z", *found]}


def varies(values: np.ndarray) -> bool:
    return bool((values != values[0]).any())


def colour_by(name: str, values: np.ndarray) -> Colouring:
    if name == "colour" and values.ndim == 2:
        values = np.nan_to_num(values, posinf=0, neginf=0)
        return Colouring(Paint(_as_bytes(values)), []) if values.any() else _by_class(values[:, 0])
    if values.ndim == 2:  # A normal's sign is often arbitrary.
        shades = (255 * np.nan_to_num(np.abs(values)).clip(0, 1)).astype(np.uint8)
        return Colouring(Paint(shades), [("x", "#ff0000"), ("y", "#00ff00"), ("z", "#0000ff")])
    if values.dtype.kind not in "iuf" or _is_label(name):
        return _by_class(values)
    few = values.dtype.kind != "f" and len(np.unique(values)) <= _FEW_VALUES
    return _by_class(values) if few else _by_size(values.astype(np.float64))


def _as_bytes(colours: np.ndarray) -> np.ndarray:
    """As a model would see them, or stretched if they are in a range that training refuses."""
    try:
        cloud = Cloud(colours, {"colour": colours})
        return feature("colour", cloud, slice(None), colours, "", {}, [])
    except InputError:
        return np.interp(colours, [colours.min(), colours.max()], [0, 255]).astype(np.uint8)


def _is_label(name: str) -> bool:
    return name.removeprefix("scalar_").removeprefix("original_") in LABEL_FIELDS


def _by_class(values: np.ndarray) -> Colouring:
    classes, labels, counts = np.unique(values, return_inverse=True, return_counts=True)
    colours = class_colours(len(classes))
    legend = [
        (f"{_text(classes[each].item())} ({counts[each] / len(values):.1%})", colours[each])
        for each in np.sort(np.argsort(-counts, kind="stable")[:_MOST_NAMED])
    ]
    return Colouring(Paint.by_label(labels, colours), legend)


def _by_size(values: np.ndarray) -> Colouring:
    """Between percentiles, so that a few extreme values do not flatten the rest."""
    finite = np.isfinite(values)
    if not finite.any():
        return _by_class(values)
    low, high = np.percentile(values[finite], [1, 99])
    if low == high:
        low, high = values[finite].min(), values[finite].max()
    shares = (values.clip(low, high) - low) / (high - low or 1)
    shades = np.where(finite, (shares * (_SHADES - 1)).round(), _SHADES).astype(np.uint8)
    decimals = max(0, 2 - int(np.floor(np.log10(high - low or 1))))
    legend = [
        (f"{low + share * (high - low):,.{decimals}f}", _SCALE[round(share * (_SHADES - 1))])
        for share in np.linspace(0, 1, 6 if high > low else 1)
    ]
    missing = [] if finite.all() else [("not finite", NEUTRAL)]
    return Colouring(Paint(shades, [*_SCALE, NEUTRAL]), legend + missing)


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() else f"{value:g}"
    return str(value)
