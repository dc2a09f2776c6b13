"""A user's colour and depth images, as a pair that matches pixel for pixel."""

import io
from pathlib import Path, PureWindowsPath

import numpy as np
from PIL import Image

from pointflow.data.frames.description import Description, Intrinsics
from pointflow.data.images.decoding import decode, opened
from pointflow.errors import InputError

_NEAREST, _FARTHEST = 0.05, 50  # metres, for the median depth
_MOST_PIXELS = 2**25
_SATURATED = 2**16 - 1


def locate(frame: Path, written: str | None) -> Path:
    """A path as a frame's file gives it: from that file's folder, with either kind of slash."""
    file = frame.parent / PureWindowsPath(written or "").as_posix()
    if not file.is_file():
        raise InputError(
            f"{frame} names {file}, which is missing. Give the path from the JSON file's folder."
        )
    return file


def read_pictures(
    path: Path, description: Description
) -> tuple[np.ndarray, np.ndarray, tuple[float, float, float, float]]:
    """The bytes of the colour image, (H, W) metres, and fx, fy, cx and cy at that size."""
    assert description.intrinsics and description.depth_scale
    colour_file, depth_file = locate(path, description.colour), locate(path, description.depth)
    depth = _to_metres(_read_depth(depth_file), description.depth_scale, depth_file)
    data = colour_file.read_bytes()
    image = decode(data, str(colour_file), turn=False)
    lens = description.intrinsics
    _check_intrinsics(lens, image.size, path)
    height, width = depth.shape
    across, down = width / image.width, height / image.height
    if image.size != (width, height):
        alike = abs(across / down - 1) < 0.005
        if not (alike and description.aligned):
            remedy = ' If it is so already, only at another scale, add `"aligned": true`.'
            raise InputError(
                f"{depth_file} is {width} x {height} pixels, but {colour_file} is {image.width} x "
                f"{image.height}. Align the depth to the colour image.{remedy if alike else ''}"
            )
        data = _encode(image.resize((width, height), Image.Resampling.BILINEAR))
    elif _is_deep(data, colour_file):
        raise InputError(f"{colour_file} has 16 bits or more, as depth does. Use an 8-bit image.")
    cx, cy = lens.cx * across + (across - 1) / 2, lens.cy * down + (down - 1) / 2
    return np.frombuffer(data, np.uint8), depth, (lens.fx * across, lens.fy * down, cx, cy)


def _is_deep(data: bytes, file: Path) -> bool:
    with opened(data, str(file)) as image:
        return image.mode[0] in "IF"


def _encode(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "JPEG", quality=95)
    return buffer.getvalue()


def _read_depth(file: Path) -> np.ndarray:
    if file.suffix.lower() == ".npy":
        try:  # Mapping checks the header against the file before anything is allocated.
            stored = np.lib.format.open_memmap(file, "r").squeeze()
        except Exception as error:  # NumPy passes on whatever its header's parser raises.
            raise InputError(f"{file} is damaged: {error}. Save it again.") from None
    else:
        with opened(file.read_bytes(), str(file)) as image:
            stored = np.asarray(image)
    if stored.ndim != 2 or stored.dtype.kind not in "iuf" or stored.itemsize < 2:
        raise InputError(
            f"{file} holds {' x '.join(map(str, stored.shape))} values of {stored.dtype}: a "
            "picture of depth, perhaps, but not its readings. Save one channel of 16 bits or "
            "of floats, as PNG, TIFF or NPY."
        )
    if stored.size > _MOST_PIXELS:
        raise InputError(f"{file} has over {_MOST_PIXELS:,} pixels. Shrink it.")
    return stored


def _to_metres(stored: np.ndarray, scale: float, file: Path) -> np.ndarray:
    """float32, with 0 for each way in which sensors mark a pixel that has no reading."""
    scale = float(f"{scale:.7g}")  # RealSense reports 0.001 as a float32: 0.00100000004749745
    with np.errstate(all="ignore"):
        metres = (np.asarray(stored, float) * scale).astype(np.float32)
        read = np.isfinite(stored) & (stored > 0) & (stored != _SATURATED)
    if read.any() and not _NEAREST <= (median := np.median(metres[read])) <= _FARTHEST:
        raise InputError(
            f"{file} has a median depth of {median:,.6g} m with `depth_scale` {scale:g}, outside "
            f"{_NEAREST} to {_FARTHEST} m. Set it to the metres in one unit: 0.001 for "
            "millimetres, and 1 for metres."
        )
    return np.where(read & np.isfinite(metres), metres, np.float32(0))


def _check_intrinsics(lens: Intrinsics, size: tuple[int, int], path: Path) -> None:
    width, height = size
    mend = "Give the colour image's own, in pixels"
    if lens.width and lens.height:
        if (lens.width, lens.height) != size:
            raise InputError(
                f"{path}: `intrinsics` are for {lens.width} x {lens.height} pixels, but the colour "
                f"image is {width} x {height}. {mend}."
            )
    elif max(abs(lens.cx / width - 0.5), abs(lens.cy / height - 0.5)) > 0.1:
        raise InputError(
            f"{path}: `intrinsics` put the centre at ({lens.cx:g}, {lens.cy:g}), far from the "
            f"middle of the {width} x {height} colour image. {mend}; or, if it is cropped, add its "
            "`width` and `height` to them."
        )
    if min(lens.fx, lens.fy) < max(size) / 20:  # a view 169 degrees wide
        raise InputError(f"{path}: `intrinsics` have a focal length of {lens.fx:g}. {mend}.")
