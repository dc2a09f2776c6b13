"""Furnished rooms: pieces with a kind, a place and a colour. Writers decide how they are seen."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pointflow.data.demo.furniture import CLASSES, Piece

_SHELL = 0.1  # thickness of the floor, the ceiling and the walls, which lie outside the room
_ATTEMPTS = 30

_PAINT = [(225, 222, 212), (205, 205, 200), (215, 200, 175), (180, 195, 205)]
_WOOD = [(150, 110, 70), (195, 160, 115), (95, 70, 50)]
_FABRIC = [(60, 65, 75), (70, 95, 140), (145, 65, 60), (125, 125, 120)]
_GLASS = [(150, 180, 205), (90, 105, 120)]
# Every colour is shared between kinds, so that it is a hint and never the answer.
_PALETTES = {
    **dict.fromkeys(["ceiling", "wall", "beam", "column"], _PAINT),
    **dict.fromkeys(["door", "table", "desk", "bookshelf", "cabinet"], _WOOD + _PAINT[:1]),
    **dict.fromkeys(["floor", "chair", "stool", "bench"], _WOOD[:2] + _FABRIC),
    "sofa": _FABRIC,
    "window": _GLASS + _PAINT[3:],
    "board": _PAINT[:1] + _WOOD[1:2] + _FABRIC[:1],
    "clutter": _PAINT + _WOOD + _FABRIC + _GLASS,
}


@dataclass(frozen=True, eq=False)
class Placed:
    kind: str
    piece: Piece
    position: np.ndarray  # (3,): where the middle of the piece's footprint is
    heading: float  # radians about z, anticlockwise
    colour: np.ndarray  # (3,) from 0 to 255

    @property
    def rotation(self) -> np.ndarray:
        cos, sin = np.cos(self.heading), np.sin(self.heading)
        return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]])

    @property
    def box(self) -> tuple[np.ndarray, np.ndarray]:
        """The centre, and the size along the piece's own axes."""
        heights = np.array(self.piece.boxes)[:, 2]
        centre = self.position + np.array([0, 0, (heights.min() + heights.max()) / 2])
        return centre, np.array([self.piece.width, self.piece.depth, np.ptp(heights)])

    def bounds(self) -> np.ndarray:
        """(2, 3): the corners of the box around it, along the room's axes."""
        centre, size = self.box
        return centre + np.outer([-0.5, 0.5], np.abs(self.rotation) @ size)

    def to_room(self, points: np.ndarray) -> np.ndarray:
        """From the coordinates of the piece's `boxes`."""
        return (points - self._middle) @ self.rotation.T + self.position

    def to_piece(self, points: np.ndarray) -> np.ndarray:
        return (points - self.position) @ self.rotation + self._middle

    @property
    def _middle(self) -> np.ndarray:
        return np.array([self.piece.width / 2, self.piece.depth / 2, 0])


@dataclass(frozen=True, eq=False)
class Room:
    size: np.ndarray  # (3,): the inside reaches from the origin to here
    pieces: list[Placed]


def make_room(random: np.random.Generator) -> Room:
    builder = _Builder(random)
    builder.add_shell()
    builder.add_fittings()
    builder.add_furniture()
    builder.add_clutter()
    return Room(builder.size, builder.shell + builder.contents)


def _block(width: float, depth: float, bottom: float, top: float) -> Piece:
    piece = Piece(width, depth)
    piece.slab(bottom, top)
    return piece


def _framed(width: float, bottom: float, top: float, sill: float) -> Piece:
    """A panel against the wall, in a frame that stands out by `sill`."""
    piece = Piece(width, sill)
    piece.back(bottom, top, 0.02)
    piece.sides(bottom, top, 0.06)
    piece.slab(top - 0.06, top)
    if bottom:
        piece.slab(bottom, bottom + 0.06)
    return piece


class _Builder:
    def __init__(self, random: np.random.Generator) -> None:
        self.random = random
        self.size = random.uniform([3.5, 3.5, 2.5], [6.0, 5.0, 3.1])
        self.floor = np.array([[0, 0, 0], [*self.size[:2], 0]])
        self.shell: list[Placed] = []
        self.contents: list[Placed] = []
        self.paint = self._colour("wall")

    def add_shell(self) -> None:
        width, depth, height = self.size
        middle = np.array([width / 2, depth / 2, 0])
        for kind, bottom in (("floor", -_SHELL), ("ceiling", height)):
            slab = _block(width, depth, bottom, bottom + _SHELL)
            self.shell.append(Placed(kind, slab, middle, 0, self._colour(kind)))
        for side in range(4):
            wall = _block(self.size[side % 2], _SHELL, 0, height)
            self.shell.append(Placed("wall", wall, *self._at_wall(side, 0, -_SHELL), self.paint))

    def add_fittings(self) -> None:
        uniform, height = self.random.uniform, self.size[2]
        drop = uniform(0.2, 0.4)
        if self.random.random() < 0.6:
            beam = _block(self.size[0], uniform(0.2, 0.4), height - drop, height)
            place = self._at_wall(0, 0, beam.depth + uniform(0, 2 * (self.size[1] - beam.depth)))
            self.contents.append(Placed("beam", beam, *place, self.paint))
        self._against_wall("door", _framed(uniform(0.85, 1.1), 0, uniform(1.95, 2.1), 0.06))
        for _ in self._times(0, 2):
            self._against_wall("column", _block(uniform(0.3, 0.55), uniform(0.3, 0.55), 0, height))
        for _ in self._times(1, 2):
            window = _framed(uniform(0.8, 1.6), uniform(0.8, 1.1), uniform(1.9, 2.1), 0.14)
            self._against_wall("window", window)
        for _ in self._times(0, 2):
            self._against_wall("board", _block(uniform(1, 1.8), 0.04, uniform(0.9, 1.1), 1.95))

    def add_furniture(self) -> None:
        for kinds, fewest, most in ((["bookshelf", "cabinet"], 1, 2), (["sofa"], 0, 1)):
            for kind, piece in self._furniture(kinds, fewest, most):
                self._against_wall(kind, piece)
        seats = ["chair", "chair", "chair", "stool", "bench"]
        for kinds, fewest, most in ((["table", "desk"], 1, 2), (seats, 2, 4)):
            for kind, piece in self._furniture(kinds, fewest, most):
                self._stand(kind, piece, self.floor)

    def add_clutter(self) -> None:
        tops = [each for each in self.contents if each.kind in ("table", "desk")]
        for _ in self._times(3, 7):
            width, depth, height = self.random.uniform(0.15, 0.45, 3)
            area = self.floor
            if tops and self.random.random() < 0.6:
                top = tops[self.random.integers(len(tops))]
                area = top.position + np.outer([-0.25, 0.25], [top.piece.depth] * 2 + [0])
                area[:, 2] = top.box[1][2]
            self._stand("clutter", _block(width, depth, 0, height), area)

    def _times(self, fewest: int, most: int) -> range:
        return range(self.random.integers(fewest, most + 1))

    def _furniture(self, kinds: list[str], fewest: int, most: int) -> Iterator[tuple[str, Piece]]:
        for _ in self._times(fewest, most):
            kind = str(self.random.choice(kinds))
            yield kind, CLASSES[kind](self.random)

    def _colour(self, kind: str) -> np.ndarray:
        return (self.random.choice(_PALETTES[kind]) + self.random.normal(0, 8, 3)).clip(0, 255)

    def _at_wall(self, side: int, along: float, depth: float) -> tuple[np.ndarray, float]:
        """The position and heading of a piece with its back to a wall, `along` from its middle."""
        heading, out = side * np.pi / 2, (self.size[1 - side % 2] - depth) / 2
        cos, sin = np.cos(heading), np.sin(heading)
        offset = np.array([along * cos - out * sin, along * sin + out * cos])
        return np.append(self.size[:2] / 2 + offset, 0), heading

    def _against_wall(self, kind: str, piece: Piece) -> None:
        colour = self.paint if kind == "column" else self._colour(kind)
        for _ in range(_ATTEMPTS):
            side = int(self.random.integers(4))
            along = self.random.uniform(-0.5, 0.5) * (self.size[side % 2] - piece.width)
            if self._try(Placed(kind, piece, *self._at_wall(side, along, piece.depth), colour)):
                return

    def _stand(self, kind: str, piece: Piece, area: np.ndarray) -> None:
        """Somewhere between the two corners of `area`, facing any way."""
        colour = self._colour(kind)
        for _ in range(_ATTEMPTS):
            position, heading = self.random.uniform(*area), self.random.uniform(0, 2 * np.pi)
            if self._try(Placed(kind, piece, position, heading, colour)):
                return

    def _try(self, placed: Placed) -> bool:
        """Adds it if it is inside the room, and clear of all else."""
        low, high = placed.bounds() + np.array([[1e-6], [-1e-6]])  # Touching is allowed.
        others = (each.bounds() for each in self.contents)
        if (low < 0).any() or (high > self.size).any():
            return False
        if any((low < other[1]).all() and (other[0] < high).all() for other in others):
            return False
        self.contents.append(placed)
        return True
