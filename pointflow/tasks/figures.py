"""Figures as data. A task says what to show, and the report decides how."""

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


Figure = Confusion | Bars | Curves | SideBySide
