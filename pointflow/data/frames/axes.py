"""Levels a camera, and moves boxes between a frame's upright axes and those of its user."""

from dataclasses import dataclass, field

import numpy as np

# From the camera's axes to x right, y along the view and z to the top of the image.
VIEW_ALONG_Y = np.array([[1.0, 0, 0], [0, 0, 1], [0, -1, 0]])


@dataclass(frozen=True, eq=False)
class Axes:
    """Where a frame's upright axes lie in those in which its user writes boxes."""

    rotation: np.ndarray = field(default_factory=lambda: np.eye(3))
    origin: np.ndarray = field(default_factory=lambda: np.zeros(3))  # float64: it may be far
    yaw: float = 0.0  # of the upright x axis, as the user measures yaw

    def points_to_user(self, xyz: np.ndarray) -> np.ndarray:
        return xyz @ self.rotation.T + self.origin

    def to_user(self, boxes: np.ndarray) -> np.ndarray:
        """(K, 7) to (K, 7) float64."""
        return np.c_[self.points_to_user(boxes[:, :3]), boxes[:, 3:6], boxes[:, 6] + self.yaw]

    def to_upright(self, boxes: np.ndarray) -> np.ndarray:
        centres = (boxes[:, :3] - self.origin) @ self.rotation
        return np.c_[centres, boxes[:, 3:6], boxes[:, 6] - self.yaw]


def is_upside_down(down: np.ndarray) -> bool:
    """Whether a unit vector in the camera's axes is within 60 degrees of the image's top."""
    return bool(down[1] < -0.5)


def level(down: np.ndarray) -> np.ndarray:
    """(3, 3), from the camera's axes to upright ones, given gravity's unit vector in the first.

    It takes the shortest turn, as SUN RGB-D does, which is steady even looking straight down.
    """
    start = VIEW_ALONG_Y * [-1, -1, 1] if is_upside_down(down) else VIEW_ALONG_Y
    x, y, z = start @ -down
    cross = np.array([[0, 0, -x], [0, 0, -y], [x, y, 0]])
    return (np.eye(3) + cross + cross @ cross / (1 + z)) @ start


def world_axes(rotation: np.ndarray, origin: np.ndarray, up: np.ndarray) -> Axes:
    """`rotation` takes upright axes to the world's, where yaw turns about `up` from +x."""
    heading = rotation[:, 0]
    return Axes(rotation, origin, float(np.arctan2(heading @ np.cross(up, [1, 0, 0]), heading[0])))
