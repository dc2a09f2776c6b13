"""How SUN RGB-D writes depths, cameras and boxes, and ours from those."""

import numpy as np

from pointflow.data.frames.axes import VIEW_ALONG_Y
from pointflow.data.frames.camera import Camera

FARTHEST = 8.0  # metres; the toolbox moves farther readings to here


def to_metres(stored: np.ndarray) -> np.ndarray:
    """A depth map holds millimetres, with their 16 bits rotated left by three."""
    stored = stored.astype(np.uint16)
    millimetres = (stored >> 3) | (stored << 13)
    return np.minimum(millimetres / 1000, FARTHEST).astype(np.float32)


def to_camera(intrinsics: np.ndarray, tilt: np.ndarray) -> Camera:
    """From the matrices `K`, which counts pixels from 1, and `Rtilt`. May raise `ValueError`."""
    (fx, _, cx), (_, fy, cy), last = np.asarray(intrinsics, float).reshape(3, 3).tolist()
    tilt = np.asarray(tilt, float).reshape(3, 3)
    usable = np.isfinite([fx, fy, cx, cy]).all() and min(fx, fy) > 0
    if not (usable and np.allclose(last, [0, 0, 1], atol=1e-3)):
        raise ValueError("the intrinsics are not the rows (fx, 0, cx), (0, fy, cy) and (0, 0, 1)")
    if not (np.isfinite(tilt).all() and 0.5 < abs(np.linalg.det(tilt)) < 2):
        raise ValueError("the camera's tilt is not a rotation")
    return Camera(fx, fy, cx - 1, cy - 1, tilt @ VIEW_ALONG_Y)


def to_boxes(stored: np.ndarray) -> np.ndarray:
    """(K, 7) from (K, 8): `centroid`, `coeffs`, and the x and y of `orientation`.

    The coefficients are half sizes, and it is the second that lies along the orientation.
    """
    stored = stored.reshape(-1, 8)
    yaw = np.arctan2(stored[:, 7], stored[:, 6])
    with np.errstate(over="ignore"):
        boxes = np.column_stack([stored[:, :3], 2 * np.abs(stored[:, [4, 3, 5]]), yaw])
        return boxes.astype(np.float32)
