"""One RGB-D frame with its boxes, and its form as a row of the shards."""

import io
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from PIL import Image

from pointflow.data.frames.axes import Axes
from pointflow.data.frames.camera import Camera
from pointflow.data.shards import Row

_CODEC = "zstd"


@dataclass(frozen=True, eq=False)
class Frame:
    image: np.ndarray
    """The bytes of the colour image's file, as uint8."""
    depth: np.ndarray
    """(H, W) float32 metres along the optical axis, and 0 where there is no reading."""
    camera: Camera
    boxes: np.ndarray = field(default_factory=lambda: np.zeros((0, 7), np.float32))
    """(K, 7) float32: the centre, the full sizes with the first along the heading, and the yaw."""
    labels: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    """(K,) int64."""
    names: list[str] | None = None
    """Each box's class, if a user's file gave it boxes. Shards do not keep them."""
    axes: Axes = field(default_factory=Axes)
    """Those in which the user writes boxes. Shards do not keep them."""

    @cached_property
    def colour(self) -> np.ndarray:
        """(H, W, 3) uint8, decoded on first use."""
        return decode_colour(self.image)

    def points(self, pixels: np.ndarray) -> np.ndarray:
        """(n, 3) float32 upright points of flat, row-major pixel indices."""
        rows, columns = np.divmod(pixels, self.depth.shape[1])
        return self.camera.lift(columns, rows, self.depth[rows, columns])

    def to_row(self) -> Row:
        """All but `name`, `split` and `group`. Bytes are arrays, so that shards can map them."""
        camera, (height, width) = self.camera, self.depth.shape
        stored = _compact(self.depth)
        return {
            "image": self.image,
            "depth": np.frombuffer(pa.compress(stored.tobytes(), _CODEC), np.uint8),
            "depth_type": stored.dtype.name,
            "height": height,
            "width": width,
            "intrinsics": np.array([camera.fx, camera.fy, camera.cx, camera.cy], np.float64),
            "rotation": np.asarray(camera.rotation, np.float64),
            "boxes": np.asarray(self.boxes, np.float32).reshape(-1, 7),
            "labels": np.asarray(self.labels, np.int64),
        }

    @classmethod
    def from_row(cls, row: Row) -> Self:
        height, width = row["height"], row["width"]
        dtype = np.dtype(row["depth_type"])
        stored = pa.decompress(row["depth"], height * width * dtype.itemsize, _CODEC)
        depth = _metres(np.frombuffer(stored, dtype).reshape(height, width))
        fx, fy, cx, cy = row["intrinsics"].tolist()
        camera = Camera(fx, fy, cx, cy, row["rotation"])
        return cls(row["image"], depth, camera, row["boxes"], row["labels"])


def decode_colour(image: np.ndarray) -> np.ndarray:
    """(H, W, 3) uint8, as stored: a turn by EXIF would part the pixels from their depths."""
    return np.array(Image.open(io.BytesIO(image.tobytes())).convert("RGB"))


def _compact(depth: np.ndarray) -> np.ndarray:
    """Whole millimetres, which sensors give and which pack far smaller, if that loses nothing."""
    millimetres = np.nan_to_num(depth * 1000).round().clip(0, 2**16 - 1).astype(np.uint16)
    return millimetres if np.array_equal(_metres(millimetres), depth) else depth.astype(np.float32)


def _metres(stored: np.ndarray) -> np.ndarray:
    return stored / np.float32(1000) if stored.dtype == np.uint16 else stored.copy()
