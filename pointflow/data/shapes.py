"""Turns a mesh or a point cloud into a shape: a sample of its points, z up, in the unit sphere."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from pointflow.data.scans.normals import estimate_normals
from pointflow.errors import InputError

if TYPE_CHECKING:
    from pointflow.data.formats import Cloud

Shape = dict[str, np.ndarray]  # "xyz", and "normal" if asked for: (N, 3) float32

_NORMAL_NEIGHBOURS = 16


def to_shape(
    cloud: "Cloud", name: str, points: int, normals: bool, up: str, shuffled: bool = False
) -> Shape:
    """At most `points` points. `shuffled` says that the first ones are already a fair sample."""
    _check_finite(cloud.xyz, "coordinate", name)
    if not len(cloud.xyz):
        raise InputError(f"{name} holds no points. Mend or remove the file.")
    # One seed for all files: a shape is then the same at ingest and at prediction.
    random = np.random.default_rng(0)
    if cloud.triangles is not None and len(cloud.triangles):
        xyz, normal = sample_surface(cloud.xyz, cloud.triangles, points, random, name)
    else:
        count = min(points, len(cloud.xyz))
        kept = np.arange(count) if shuffled else random.choice(len(cloud.xyz), count, replace=False)
        xyz = cloud.xyz[kept]
        normal = _stored_normals(cloud, name)[kept] if normals else xyz
    shape = {"xyz": _into_unit_sphere(xyz)} | ({"normal": normal} if normals else {})
    return {key: _z_up(value, up).astype(np.float32) for key, value in shape.items()}


def completed(cloud: "Cloud", normals: bool) -> "Cloud":
    """A scan as a camera saves it, ready to classify: without its gaps, and with any `normals`."""
    kept = np.isfinite(cloud.xyz).all(axis=1)
    if (cloud.triangles is not None and len(cloud.triangles)) or not kept.any():
        return cloud
    xyz, attributes = cloud.xyz[kept], {key: each[kept] for key, each in cloud.attributes.items()}
    if normals and not np.any(attributes.get("normal", 0)):
        centred = _into_unit_sphere(xyz).astype(np.float32)
        across = estimate_normals(centred, _NORMAL_NEIGHBOURS)
        # Outwards, as a mesh's are.
        attributes["normal"] = np.where(
            (across * centred).sum(1, keepdims=True) < 0, -across, across
        )
    return replace(cloud, xyz=xyz, attributes=attributes)


def _check_finite(values: np.ndarray, what: str, name: str) -> None:
    if np.isfinite(values).all():
        return
    faulty = np.flatnonzero(~np.isfinite(values).all(axis=1))
    raise InputError(
        f"{name}: point {faulty[0] + 1} has a {what} that is NaN or infinite "
        f"({len(faulty)} of {len(values)} points do). Mend those points, or remove the file."
    )


def _stored_normals(cloud: "Cloud", name: str) -> np.ndarray:
    if "normal" not in cloud.attributes:
        found = ", ".join(["x", "y", "z", *cloud.attributes])
        raise InputError(
            f"{name} has no normals (found: {found}). "
            "Name their columns nx, ny, nz, or do without `normals`."
        )
    _check_finite(cloud.attributes["normal"], "normal", name)
    return cloud.attributes["normal"]


def sample_surface(
    vertices: np.ndarray, triangles: np.ndarray, count: int, random: np.random.Generator, name: str
) -> tuple[np.ndarray, np.ndarray]:
    """Points spread evenly by area, and their triangles' normals."""
    a, b, c = (vertices.take(corner, axis=0) for corner in triangles.T)
    across = np.cross(b - a, c - a)
    areas = np.sqrt(np.einsum("ij,ij->i", across, across))
    if not 0 < areas.sum() < np.inf:
        raise InputError(f"{name}: its faces have no measurable area. Mend or remove the file.")
    chosen = random.choice(len(areas), count, p=areas / areas.sum())
    root_u, v = np.sqrt(random.random((count, 1))), random.random((count, 1))
    xyz = (1 - root_u) * a[chosen] + root_u * ((1 - v) * b[chosen] + v * c[chosen])
    return xyz, across[chosen] / areas[chosen, None]


def _into_unit_sphere(xyz: np.ndarray) -> np.ndarray:
    # Subtract in float64: a georeferenced object is smaller than float32's step out there.
    centred = xyz - xyz.mean(axis=0, dtype=np.float64)
    return centred / (np.linalg.norm(centred, axis=1).max() or 1.0)


def _z_up(vectors: np.ndarray, up: str) -> np.ndarray:
    # A quarter turn about x. Swapping y and z would mirror the shape.
    return vectors[:, [0, 2, 1]] * [1, -1, 1] if up == "y" else vectors
