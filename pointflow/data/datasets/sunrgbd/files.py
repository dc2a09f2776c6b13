"""The kinds of file that SUN RGB-D's layouts share, read with errors that name them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat

from pointflow.data.datasets.folders import is_litter
from pointflow.data.frames.frame import decode_colour
from pointflow.errors import InputError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png")


@contextmanager
def reading(file: Path) -> Iterator[None]:
    """Turns a failure to make sense of `file` into a message."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise InputError(f"{file} is missing. Copy or unpack the dataset again.") from None
    except Exception as error:  # SciPy and Pillow fail in many ways on a damaged file.
        cause = f"it has no {error}" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise InputError(
            f"{file} cannot be read: {cause}. Correct it, or copy or unpack it again."
        ) from None


def files_in(folder: Path, *suffixes: str) -> list[Path]:
    """By name. A folder that is absent has none."""
    paths = sorted(folder.iterdir()) if folder.is_dir() else []
    return [path for path in paths if path.suffix.lower() in suffixes and not is_litter(path.name)]


def read_text(file: Path) -> str:
    return file.read_text("utf-8-sig", errors="replace")


def read_numbers(file: Path, *counts: int) -> np.ndarray:
    """All the numbers in a text file, of which there must be one of `counts`."""
    numbers = np.array(read_text(file).replace(",", " ").split(), float)
    if len(numbers) not in counts:
        raise ValueError(f"it holds {len(numbers):,} numbers, not {counts[0]}")
    return numbers


def read_variables(file: Path, *names: str) -> list[Any]:
    """Of a MATLAB file. Structs become dicts, and an array of one becomes its element."""
    with file.open("rb") as stream:
        variables = loadmat(stream, variable_names=names, simplify_cells=True)
    return [variables[name] for name in names]


def read_image(file: Path) -> tuple[np.ndarray, tuple[int, ...]]:
    """Its bytes, and its height and width. Decoding it now keeps a cut file out of training."""
    with reading(file):
        image = np.fromfile(file, np.uint8)
        try:
            return image, decode_colour(image).shape[:2]
        except OSError:
            raise ValueError("it is not a whole image") from None
