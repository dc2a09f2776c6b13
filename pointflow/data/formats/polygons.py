"""Faces with any number of corners to triangles."""

from collections.abc import Callable

import numpy as np

from pointflow.errors import InputError


def triangulate(
    corners: np.ndarray,
    sizes: np.ndarray,
    vertex_count: int,
    place: Callable[[int], str] = lambda face: f"face {face + 1}",
) -> np.ndarray | None:
    """Fans each face out from its first corner: (T, 3) int64, or None without faces.

    `corners` holds the zero-based vertex indices of all faces, `sizes[f]` of them for face `f`.
    `place` says where a face is in the file.
    """
    if not len(sizes):
        return None
    if sizes.min() < 3:
        raise InputError(f"{place(int(sizes.argmin()))}: a face has under 3 corners. Remove it.")
    indices = corners.astype(np.int64)
    wrong = (indices < 0) | (indices >= vertex_count) | (indices != corners)
    if wrong.any():
        face = int(np.searchsorted(sizes.cumsum(), wrong.argmax(), side="right"))
        raise InputError(
            f"{place(face)}: a face index is out of range, naming none of the {vertex_count:,} "
            "vertices. Correct the face, or export the mesh again."
        )
    if sizes.max() == 3:
        return indices.reshape(-1, 3)
    first = sizes.cumsum() - sizes
    second = spans(first + 1, sizes - 2)
    return indices[np.stack([first.repeat(sizes - 2), second, second + 1], axis=1)]


def spans(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Every `range(start, start + size)`, end to end."""
    return (starts - (sizes.cumsum() - sizes)).repeat(sizes) + np.arange(sizes.sum())
