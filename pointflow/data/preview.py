"""As many of a file's points as can be looked at, read in bounded memory."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from pointflow.data import formats
from pointflow.data.formats import Cloud
from pointflow.data.frames.frame import Frame
from pointflow.data.shapes import sample_surface
from pointflow.errors import InputError

MOST_DECODED = 100_000_000  # of a larger file, only evenly spaced runs of points are read
RUN = 2**19


class Preview(NamedTuple):
    cloud: Cloud
    total: int
    not_finite: int  # among the points that were read


def preview(
    path: Path, frame: Frame | None, most: int, advance: Callable[[int, int], None]
) -> Preview:
    """A random sample of about `most` finite points. A mesh keeps all its vertices."""
    total = 0 if frame else formats.count(path) or 0
    every = -(-total // MOST_DECODED) or 1
    random, kept, seen, finite = np.random.default_rng(0), [], 0, 0
    for run in [_points(frame)] if frame else formats.stream(path, RUN, every):
        rows = np.flatnonzero(np.isfinite(run.xyz).all(axis=1))
        seen, finite = seen + len(run.xyz), finite + len(rows)
        if run.triangles is None or not len(run.triangles):
            rows = rows[random.random(len(rows)) * max(total / every, len(run.xyz)) < most]
        kept.append(_take(run, rows))
        advance(seen * every, total or seen)
    if not finite:
        raise InputError(f"{path} has no point with finite coordinates. Export it again.")
    return Preview(_join(kept), total or seen, seen - finite)


def as_points(cloud: Cloud, count: int, name: str) -> Cloud:
    """A mesh becomes points on its faces, each with the attributes of its nearest vertex."""
    if cloud.triangles is None:
        return cloud
    xyz, normal = sample_surface(cloud.xyz, cloud.triangles, count, np.random.default_rng(0), name)
    nearest = KDTree(cloud.xyz).query(xyz)[1] if cloud.attributes else []
    values = {key: each[nearest] for key, each in cloud.attributes.items()}
    return Cloud(xyz, {"normal": normal} | values)


def _points(frame: Frame) -> Cloud:
    pixels = np.flatnonzero(frame.depth > 0)
    values = {"colour": frame.colour.reshape(-1, 3)[pixels], "depth": frame.depth.ravel()[pixels]}
    return Cloud(frame.points(pixels).astype(np.float64), values)


def _take(cloud: Cloud, rows: np.ndarray) -> Cloud:
    """With the faces that keep all their corners. `rows` rise."""
    faces = cloud.triangles
    if faces is not None:
        faces = rows.searchsorted(faces[np.isin(faces, rows).all(axis=1)])
    values = {name: each[rows] for name, each in cloud.attributes.items()}
    return Cloud(cloud.xyz[rows], values, faces if faces is not None and len(faces) else None)


def _join(runs: list[Cloud]) -> Cloud:
    first = runs[0]  # a mesh comes as one
    values = {
        key: np.concatenate([run.attributes[key] for run in runs]) for key in first.attributes
    }
    return Cloud(np.concatenate([run.xyz for run in runs]), values, first.triangles)
