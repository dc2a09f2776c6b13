"""A cloud's spacing and its strays, from runs of finite points in any order and bounded memory."""

import numpy as np

from pointflow.data.scans.spacing import Spacing, mixed, spacing

_KEPT = 2**20  # points
_PATCH_SIDE = 128  # in points
_SAMPLED = 2**14
_OUTERMOST = 1000  # at each end of each axis
_FAR = 3  # times the longest side of the box that holds the middle 98% of each axis


class Patches:
    """Keeps whole squares of the cloud, since thinning it would change its spacing."""

    def __init__(self) -> None:
        self._xyz = np.zeros((0, 3))
        self._side = 0.0
        self._last = np.uint64(2**64 - 1)  # Squares whose keys are above this are dropped.

    def add(self, xyz: np.ndarray) -> None:
        if len(self._xyz) + len(xyz) <= _KEPT and not self._side:
            self._xyz = np.concatenate([self._xyz, xyz])
            return
        if not self._side:
            first = spacing(max(self._xyz, xyz, key=len))
            self._side = _PATCH_SIDE * first.surface if first else 1.0
        self._xyz = np.concatenate([self._xyz, xyz[self._keys(xyz) <= self._last]])
        if len(self._xyz) > _KEPT:
            keys = self._keys(self._xyz)
            self._last = np.partition(keys, _KEPT // 2)[_KEPT // 2]
            self._xyz = self._xyz[keys <= self._last][:_KEPT]

    def spacing(self) -> Spacing | None:
        return spacing(self._xyz)

    def _keys(self, xyz: np.ndarray) -> np.ndarray:
        return mixed(np.floor(xyz[:, axis] / self._side) + 0.5 for axis in (0, 1))


class Strays:
    """Keeps an even sample, which tells where the bulk lies, and the outermost points."""

    def __init__(self) -> None:
        self._sample = self._outermost = np.zeros((0, 3))
        self._stride = 1

    def add(self, xyz: np.ndarray) -> None:
        self._sample = np.concatenate([self._sample, xyz[:: self._stride]])
        while len(self._sample) > 2 * _SAMPLED:
            self._sample, self._stride = self._sample[::2], 2 * self._stride
        xyz = np.concatenate([self._outermost, xyz])
        if len(xyz) > 6 * _OUTERMOST:
            orders = (axis.argpartition([_OUTERMOST, -_OUTERMOST]) for axis in xyz.T)
            xyz = xyz[np.unique([(each[:_OUTERMOST], each[-_OUTERMOST:]) for each in orders])]
        self._outermost = xyz

    def count(self) -> int:
        """Exact up to 1,000 on each side."""
        if not len(self._sample):
            return 0
        low = np.percentile(self._sample, 1, axis=0, method="higher")
        high = np.percentile(self._sample, 99, axis=0, method="lower")
        reach, xyz = _FAR * (high - low).max(), self._outermost
        return int(((xyz < low - reach) | (xyz > high + reach)).any(1).sum()) if reach > 0 else 0
