"""Faces with any number of corners to triangles."""

from collections.abc import Callable
from typing import NamedTuple

import numba
import numpy as np

from pointflow.errors import InputError


class Polygons(NamedTuple):
    """Face `f` has the zero-based vertex indices `corners[starts[f] : starts[f] + sizes[f]]`."""

    corners: np.ndarray
    starts: np.ndarray
    sizes: np.ndarray

    @classmethod
    def packed(cls, corners: np.ndarray, sizes: np.ndarray) -> "Polygons":
        """From corners with nothing between one face's and the next's."""
        return cls(corners, sizes.cumsum() - sizes, sizes)

    def triangulate(
        self, vertex_count: int, place: Callable[[int], str] = lambda face: f"face {face + 1}"
    ) -> np.ndarray | None:
        """(T, 3) int64, or None without faces. `place` says where a face is in the file."""
        if not len(self.sizes):
            return None
        sizes = self.sizes.astype(np.int64, copy=False)
        if (wrong := (sizes < 3) | (sizes != self.sizes)).any():
            face = int(wrong.argmax())
            raise InputError(
                f"{place(face)}: a face has {self.sizes[face]:g} corners, and needs 3 or more. "
                "Correct or remove it."
            )
        triangles = np.empty((sizes.sum() - 2 * len(sizes), 3), np.int64)
        corners = np.require(self.corners, np.float64, ["C", "W"])
        if (face := _fan(corners, self.starts, sizes, vertex_count, triangles)) >= 0:
            raise InputError(
                f"{place(face)}: a face index is out of range, naming none of the "
                f"{vertex_count:,} vertices. Correct the face, or export the mesh again."
            )
        return triangles


@numba.njit(cache=True, nogil=True)
def _fan(
    corners: np.ndarray, starts: np.ndarray, sizes: np.ndarray, vertex_count: int, out: np.ndarray
) -> int:
    """Fans each face out from its first corner. Returns the first face with a bad index, or -1."""
    row = 0
    for face in range(len(sizes)):
        first = starts[face]
        for at in range(first, first + sizes[face]):
            if not 0 <= corners[at] < vertex_count or corners[at] != int(corners[at]):
                return face
            if at >= first + 2:
                out[row, 0], out[row, 1], out[row, 2] = corners[first], corners[at - 1], corners[at]
                row += 1
    return -1
