"""Points, colours and outlines in the compact form that viewer.js draws."""

from base64 import b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

Packed = dict[str, Any]


def pack(array: np.ndarray) -> Packed:
    little = array.astype(array.dtype.newbyteorder("<"))
    return {"type": array.dtype.name, "data": b64encode(little.tobytes()).decode()}


@dataclass(frozen=True)
class Paint:
    """A colour for each point."""

    values: np.ndarray  # (N,) uint8 places in `palette` or, with none, (N, 3) uint8 RGB
    palette: list[str] | None = None

    @classmethod
    def by_label(cls, labels: np.ndarray, colours: Sequence[str]) -> "Paint":
        palette, places = np.unique(colours, return_inverse=True)
        return cls(places[labels].astype(np.uint8), palette.tolist())

    def packed(self) -> Packed:
        return {"values": pack(self.values), "palette": self.palette}


class Space:
    """A cloud's own axes, on which all but its stray points lie within a radius of 1."""

    def __init__(self, xyz: np.ndarray) -> None:
        # In float64, so that coordinates of thousands of kilometres keep their millimetres.
        self.centre = np.percentile(xyz, [0.5, 99.5], axis=0).mean(axis=0, dtype=np.float64)
        self.radius = np.percentile(np.linalg.norm(xyz - self.centre, axis=1), 99.5) or 1.0

    def __call__(self, xyz: np.ndarray) -> np.ndarray:
        return (xyz - self.centre) / self.radius


def outline(segments: np.ndarray, colour: str, text: str) -> Packed:
    return {"ends": pack(segments.astype(np.float32)), "colour": colour, "text": text}
