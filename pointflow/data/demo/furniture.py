"""Parametric furniture made of boxes, in metres, with z up and the back towards +y.

Ranges overlap on purpose: a wide chair is a narrow bench, and a low table a tall stool.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import product

import numpy as np

Span = tuple[float, float]

_CORNERS = np.array(list(product((0, 1), repeat=3)))
_SIDES = np.array(
    [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]]
)
_TRIANGLES = np.concatenate([_SIDES[:, [0, 1, 2]], _SIDES[:, [0, 2, 3]]])


@dataclass
class Piece:
    """A footprint from (0, 0) to (width, depth), and the parts added to it."""

    width: float
    depth: float
    boxes: list[tuple[Span, Span, Span]] = field(default_factory=list)

    def slab(self, bottom: float, top: float) -> None:
        self.boxes.append(((0, self.width), (0, self.depth), (bottom, top)))

    def legs(self, height: float, thickness: float) -> None:
        for x, y in product(_ends(self.width, thickness), _ends(self.depth, thickness)):
            self.boxes.append((x, y, (0, height)))

    def back(self, bottom: float, top: float, thickness: float) -> None:
        self.boxes.append(((0, self.width), _ends(self.depth, thickness)[1], (bottom, top)))

    def front(self, bottom: float, top: float, thickness: float) -> None:
        self.boxes.append(((0, self.width), (0, thickness), (bottom, top)))

    def sides(self, bottom: float, top: float, thickness: float) -> None:
        self.boxes += [(x, (0, self.depth), (bottom, top)) for x in _ends(self.width, thickness)]

    def mesh(self) -> tuple[np.ndarray, np.ndarray]:
        """Vertices (V, 3), centred on the footprint, and outward-facing triangles (T, 3)."""
        spans = np.array(self.boxes)
        vertices = spans[:, np.arange(3), _CORNERS].reshape(-1, 3)
        triangles = _TRIANGLES + 8 * np.arange(len(spans))[:, None, None]
        return vertices - [self.width / 2, self.depth / 2, 0], triangles.reshape(-1, 3)


def _ends(length: float, thickness: float) -> tuple[Span, Span]:
    return (0, thickness), (length - thickness, length)


def _on_legs(random: np.random.Generator, width: Span, depth: Span, height: float) -> Piece:
    piece = Piece(random.uniform(*width), random.uniform(*depth))
    piece.slab(height - random.uniform(0.03, 0.08), height)
    if random.random() < 0.2:
        piece.sides(0, height, 0.03)
    else:
        piece.legs(height, random.uniform(0.03, 0.07))
    return piece


def _seat(random: np.random.Generator, width: Span, backed: float, armed: float) -> Piece:
    """`backed` and `armed` are the chances of a backrest and of armrests."""
    height = random.uniform(0.4, 0.52)
    piece = _on_legs(random, width, (0.35, 0.6), height)
    if random.random() < backed:
        piece.back(height + random.uniform(0, 0.15), height + random.uniform(0.25, 0.55), 0.04)
    if random.random() < armed:
        piece.sides(height + 0.17, height + 0.22, 0.05)
    return piece


def chair(random: np.random.Generator) -> Piece:
    return _seat(random, width=(0.4, 0.85), backed=1.0, armed=0.35)


def bench(random: np.random.Generator) -> Piece:
    return _seat(random, width=(0.75, 1.8), backed=0.6, armed=0.25)


def stool(random: np.random.Generator) -> Piece:
    height = random.uniform(0.4, 0.8)
    piece = _on_legs(random, (0.3, 0.55), (0.3, 0.5), height)
    if random.random() < 0.25:
        piece.back(height, height + random.uniform(0.1, 0.3), 0.04)
    if random.random() < 0.5:
        piece.front(0.2, 0.23, 0.03)
    return piece


def table(random: np.random.Generator) -> Piece:
    height = random.uniform(0.45, 0.8)
    piece = _on_legs(random, (0.6, 1.9), (0.55, 1.0), height)
    if random.random() < 0.2:
        piece.slab(0.15, 0.18)
    return piece


def desk(random: np.random.Generator) -> Piece:
    height = random.uniform(0.7, 0.8)
    piece = _on_legs(random, (1.0, 1.8), (0.55, 0.85), height)
    if random.random() < 0.6:
        drawers = (0, random.uniform(0.3, 0.45))
        piece.boxes.append((drawers, (0, piece.depth), (random.uniform(0.1, 0.6), height)))
    if random.random() < 0.6:
        piece.back(random.uniform(0.3, 0.55), height, 0.02)
    return piece


def _upholstered(random: np.random.Generator, width: Span, depth: Span, armed: float) -> Piece:
    piece = Piece(random.uniform(*width), random.uniform(*depth))
    base, height = random.uniform(0.03, 0.25), random.uniform(0.38, 0.55)
    piece.legs(base, 0.06)
    piece.slab(base, height)
    piece.back(base, height + random.uniform(0.2, 0.55), random.uniform(0.05, 0.22))
    if random.random() < armed:
        piece.sides(base, height + random.uniform(0.08, 0.25), random.uniform(0.05, 0.2))
    return piece


def sofa(random: np.random.Generator) -> Piece:
    return _upholstered(random, width=(1.1, 2.3), depth=(0.7, 1.55), armed=0.7)


def bed(random: np.random.Generator) -> Piece:
    return _upholstered(random, width=(0.9, 2.0), depth=(1.4, 2.1), armed=0.1)


def _case(random: np.random.Generator, depth: Span, height: Span, doors: float) -> Piece:
    piece = Piece(random.uniform(0.5, 1.4), random.uniform(*depth))
    top = random.uniform(*height)
    piece.sides(0, top, 0.02)
    for level in np.linspace(0, top - 0.02, 2 + int(top / random.uniform(0.3, 0.7))):
        piece.slab(level, level + 0.02)
    if random.random() < 0.8:
        piece.back(0, top, 0.01)
    if random.random() < doors:
        piece.front(0, top * random.choice([0.5, 1.0]), 0.02)
    return piece


def bookshelf(random: np.random.Generator) -> Piece:
    return _case(random, depth=(0.25, 0.45), height=(0.9, 2.1), doors=0.15)


def cabinet(random: np.random.Generator) -> Piece:
    return _case(random, depth=(0.35, 0.6), height=(0.7, 1.9), doors=0.9)


CLASSES: dict[str, Callable[[np.random.Generator], Piece]] = {
    make.__name__: make
    for make in (bed, bench, bookshelf, cabinet, chair, desk, sofa, stool, table)
}
