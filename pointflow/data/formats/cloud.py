"""What every reader returns, and how a file's field names map onto it."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from pointflow.errors import InputError

Field = tuple[str, np.ndarray]
AXES = ("x", "y", "z")
NORMAL = ("nx", "ny", "nz")
COLOUR = ("red", "green", "blue")

_VECTORS = {
    "normal": [NORMAL, ("normal_x", "normal_y", "normal_z")],
    "colour": [
        COLOUR,
        ("r", "g", "b"),
        ("rf", "gf", "bf"),
        ("diffuse_red", "diffuse_green", "diffuse_blue"),
    ],
}


@dataclass(frozen=True, eq=False)
class Cloud:
    """Points in the file's order, with their attributes and, for a mesh, the faces."""

    xyz: np.ndarray
    """(N, 3) float64."""
    attributes: dict[str, np.ndarray] = field(default_factory=dict)
    """Each (N,) or (N, K), by lower-case name. `normal` and `colour` are (N, 3)."""
    triangles: np.ndarray | None = None
    """(T, 3) int64 rows of `xyz`, or None without faces."""
    crs: str | None = None
    """The coordinate system, as WKT or like "EPSG:2154", if the file names one."""


def assemble(
    fields: Iterable[Field], triangles: np.ndarray | None = None, crs: str | None = None
) -> Cloud:
    """Gathers a file's named per-point fields into a cloud that owns its memory."""
    named: dict[str, np.ndarray] = {}
    for name, values in fields:
        if name.lower() in named:
            raise InputError(f"two fields are named {name.lower()!r}. Rename one of them.")
        named[name.lower()] = values

    def has(names: tuple[str, ...]) -> bool:
        return all(
            name in named and named[name].ndim == 1 and named[name].dtype.kind in "iuf"
            for name in names
        )

    if not has(AXES):
        raise InputError(
            f"no numeric x, y and z among the fields (found: {', '.join(named) or 'none'}). "
            "Store the coordinates as numbers, under those names."
        )
    xyz = np.stack([named.pop(axis) for axis in AXES], axis=1, dtype=np.float64)
    vectors = {}
    for vector, spellings in _VECTORS.items():
        if vector not in named and (parts := next(filter(has, spellings), None)):
            vectors[vector] = np.stack([named.pop(part) for part in parts], axis=1)
    rest = {name: values.astype(values.dtype.newbyteorder("=")) for name, values in named.items()}
    return Cloud(xyz, vectors | rest, triangles, crs)


def name_columns(table: np.ndarray, names: Iterable[str] = AXES) -> list[Field]:
    """The columns of an (N, K) table. Those left without a name go by their place, from 1."""
    given = dict(enumerate(names))
    return [(given.get(i) or f"column_{i + 1}", column) for i, column in enumerate(table.T)]
