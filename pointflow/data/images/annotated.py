"""An image and its annotations, as a row of the shards holds them."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from pointflow.data.images.decoding import Size, decode
from pointflow.data.shards import Row


class Annotations(NamedTuple):
    """As their file gives them, with crowds and with boxes that have no area."""

    boxes: np.ndarray  # (K, 4) float64: x, y, width and height, in pixels
    labels: np.ndarray  # (K,) int64
    areas: np.ndarray  # (K,) float64: of the mask, where there is one
    crowds: np.ndarray  # (K,) bool

    def learnable(self, size: Size) -> tuple[np.ndarray, np.ndarray]:
        """The corners and labels of the single objects, clipped to the image."""
        corners, visible = clip(to_corners(self.boxes), size)
        kept = visible & ~self.crowds
        return corners[kept], self.labels[kept]


@dataclass(frozen=True)
class AnnotatedImage:
    name: str
    id: str  # as JSON, since it may be a number of any size, or text
    encoded: np.ndarray  # the file's bytes
    turn: bool  # whether the boxes were drawn after its EXIF turn
    size: Size  # of the picture that they were drawn on, which the file may be a rescaling of
    annotations: Annotations

    @classmethod
    def from_row(cls, row: Row) -> Self:
        annotations = Annotations(*(row[key] for key in Annotations._fields))
        size = row["width"], row["height"]
        return cls(row["name"], row["id"], row["image"], row["turn"], size, annotations)

    def to_row(self) -> Row:
        return {
            "name": self.name,
            "id": self.id,
            "image": self.encoded,
            "turn": self.turn,
            "width": self.size[0],
            "height": self.size[1],
            "objects": len(self.annotations.learnable(self.size)[1]),
            **self.annotations._asdict(),
        }

    def decode(self) -> Image.Image:
        return decode(self.encoded.tobytes(), self.name, self.turn)


def to_corners(boxes: np.ndarray) -> np.ndarray:
    """(K, 4) as x, y, width, height -> left, top, right, bottom."""
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def clip(corners: np.ndarray, size: Size) -> tuple[np.ndarray, np.ndarray]:
    """The corners within an image, and a mask of the boxes that keep some area."""
    corners = corners.clip(0, np.tile(size, 2))
    return corners, (corners[:, 2] > corners[:, 0]) & (corners[:, 3] > corners[:, 1])
