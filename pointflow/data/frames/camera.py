"""A pinhole camera at the origin of upright axes: x right, y forward, z against gravity."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Camera:
    """In pixels, counted from 0, with whole numbers at their centres."""

    fx: float
    fy: float
    cx: float
    cy: float
    rotation: np.ndarray
    """(3, 3), from the camera's axes (x right, y down, z along the view) to the upright ones."""

    @property
    def rays(self) -> np.ndarray:
        """(3, 3): takes depth * (column, row, 1) to an upright point."""
        intrinsics = np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])
        return self.rotation @ np.linalg.inv(intrinsics)

    def lift(self, columns: np.ndarray, rows: np.ndarray, depths: np.ndarray) -> np.ndarray:
        """(n, 3) float32 upright points, from depths along the optical axis."""
        seen = np.stack([columns * depths, rows * depths, depths], axis=-1)
        return (seen @ self.rays.T).astype(np.float32)

    def project(self, xyz: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Columns, rows and depths of (..., 3) points. Only a positive depth has a pixel."""
        # Not the transpose: stored rotations are rounded, and this must undo `lift` exactly.
        right, down, depths = np.moveaxis(xyz @ np.linalg.inv(self.rotation).T, -1, 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.fx * right / depths + self.cx, self.fy * down / depths + self.cy, depths
