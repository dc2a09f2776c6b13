"""Image files as 8-bit RGB, by their content and whatever their suffix."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps

from pointflow.errors import InputError

# Not all that Pillow knows: it would run Ghostscript on an EPS file.
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM")

Size = tuple[int, int]  # width, height


class Header(NamedTuple):
    size: Size  # as stored
    mode: str
    orientation: int  # EXIF's: 1 is upright, and from 5 the width and the height swap


def check(data: bytes, name: str) -> Header:
    """Reads a file to its end, so that a cut one is found now and not during training."""
    with opened(data, name) as image:
        size, mode = image.size, image.mode
        image.draft(None, (1, 1))  # a JPEG then decodes at an eighth of its size
        image.load()
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    return Header(size, mode, int(orientation) if orientation in range(1, 9) else 1)


def decode(data: bytes, name: str, turn: bool) -> Image.Image:
    """`turn` applies the file's EXIF orientation."""
    with opened(data, name) as image:
        image.load()
        return to_rgb(ImageOps.exif_transpose(image) if turn else image)


def read_image(path: Path) -> Image.Image:
    """A photo, the way up that a viewer shows it."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Give the path of one image.")
    return decode(path.read_bytes(), str(path), turn=True)


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        values = np.nan_to_num(np.asarray(image), posinf=0).clip(min=0)
        image = Image.fromarray((values / (values.max() or 1) * 255).round().astype(np.uint8))
    elif image.mode.startswith("I"):
        # Pillow would clip at 255. Sensors often fill only 10 to 14 of the 16 bits.
        values = np.asarray(image).clip(min=0)
        spare = max(0, int(values.max()).bit_length() - 8)
        image = Image.fromarray((values >> spare).astype(np.uint8))
    elif image.mode == "P":
        image = image.convert("RGBA")  # straight to RGB, a transparent palette gives a warning
    return image if image.mode == "RGB" else image.convert("RGB")


@contextmanager
def opened(data: bytes, name: str) -> Iterator[Image.Image]:
    try:
        yield Image.open(io.BytesIO(data), formats=_FORMATS)
    except Image.UnidentifiedImageError:
        raise InputError(
            f"{name} is not an image in a known format ({', '.join(_FORMATS)}). "
            "Convert it, or copy it again."
        ) from None
    except Image.DecompressionBombError:
        raise InputError(f"{name} has too many pixels. Shrink it, or cut it into tiles.") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise InputError(f"{name} is damaged: {error}. Copy it again.") from None
