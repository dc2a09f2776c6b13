"""Figures as data. A task says what to show, and the report decides how."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Confusion:
    title: str
    classes: list[str]
    counts: np.ndarray  # (true, predicted)


@dataclass(frozen=True)
class Bars:
    title: str
    values: dict[str, float]  # fractions


@dataclass(frozen=True)
class Curves:
    title: str
    x_label: str
    lines: dict[str, dict[int, float]]
    fractions: bool = False


@dataclass(frozen=True)
class SideBySide:
    """A cloud, coloured once by its true classes and once by the predicted ones."""

    title: str
    classes: list[str]
    xyz: np.ndarray
    truth: np.ndarray  # -1 where unknown
    predicted: np.ndarray


@dataclass(frozen=True)
class Tradeoff:
    """Two fractions against each other, as a setting varies."""

    title: str
    x_label: str
    y_label: str
    points: np.ndarray  # (N, 2)
    marked: dict[str, tuple[float, float]]


@dataclass(frozen=True)
class Outline:
    segments: np.ndarray  # (K, 2, 2) ends as (x, y) in a picture's pixels, or (K, 2, 3) in space
    label: int
    text: str = ""


@dataclass(frozen=True)
class Picture:
    caption: str
    pixels: np.ndarray  # (H, W, 3) uint8, whose top left corner is at (0, 0)
    outlines: Sequence[Outline] = ()
    mask: np.ndarray | None = None  # (H, W): the class that tints each pixel, or -1


@dataclass(frozen=True)
class Gallery:
    """Rows of pictures, with outlines and masks in the colours of their classes."""

    title: str
    classes: list[str]
    rows: list[list[Picture]]


Figure = Confusion | Bars | Curves | SideBySide | Tradeoff | Gallery
