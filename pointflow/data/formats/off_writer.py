"""Writes OFF. Apart from the reader, so that importing the package loads no Arrow or Numba."""

from pathlib import Path

import numpy as np


def write_off(path: str | Path, xyz: np.ndarray, triangles: np.ndarray) -> None:
    """Writes (N, 3) vertices and (T, 3) indices, in the fewest digits that read back exactly."""
    lines = ["OFF", f"{len(xyz)} {len(triangles)} 0"]
    lines += [f"{x!r} {y!r} {z!r}" for x, y, z in np.asarray(xyz, np.float64).tolist()]
    lines += [f"3 {a} {b} {c}" for a, b, c in np.asarray(triangles, np.int64).tolist()]
    Path(path).write_text("\n".join(lines) + "\n", encoding="ascii", newline="\n")
