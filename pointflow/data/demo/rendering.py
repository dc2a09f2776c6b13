"""A few pieces of furniture in a room, as a tilted RGB-D camera sees them."""

import colorsys
from itertools import product
from typing import NamedTuple

import numpy as np

from pointflow.data.demo import furniture
from pointflow.data.demo.rooms import Placed
from pointflow.data.frames.camera import Camera

# Tables and desks come from one maker, so that only their colour tells them apart.
_MAKERS = {
    "bed": furniture.bed,
    "table": furniture.desk,
    "chair": furniture.chair,
    "desk": furniture.desk,
    "bookshelf": furniture.bookshelf,
}
_HUES = {"table": (0.0, 0.1), "desk": (0.55, 0.65)}  # red to orange, and blue
CLASSES = list(_MAKERS)

_FOCAL_LENGTH = 0.725  # in image widths, as a Kinect's
_FEWEST, _MOST = 2, 4
_PLACES = 48  # tried for each piece
_GAP = 0.1  # metres between pieces
_MOST_COVERED = 0.3  # of the rectangle round a piece in the image, by the others'
_RANGE = 8.0  # metres
_DEPTH_NOISE = 0.0007  # metres at 1 m; it grows with the square of the depth
_COLOUR_NOISE = 4
_CORNERS = np.array(list(product((-0.5, 0.5), (-0.5, 0.5), (0, 1))))


class View(NamedTuple):
    colour: np.ndarray  # (H, W, 3) uint8
    depth: np.ndarray  # (H, W) float32 metres, in whole millimetres; 0 for no reading
    camera: Camera
    boxes: np.ndarray  # (K, 7) float32, upright, with the camera at the origin
    labels: np.ndarray  # (K,) int64, into `CLASSES`
    instances: np.ndarray  # (H, W) int16: the box whose piece a pixel shows, or -1


def random_view(random: np.random.Generator, width: int) -> View:
    """Two to four pieces, in a picture of 4:3."""
    shape = (width * 3 // 4, width)
    pieces: list[Placed] = []
    while len(pieces) < _FEWEST:
        camera, floor = _random_camera(random, shape), -random.uniform(1.4, 1.8)
        pieces, windows = _furnish(random, camera, shape, floor)

    rows, columns = np.indices(shape)
    rays = camera.lift(columns, rows, np.ones(shape))
    light = np.append(random.uniform(-0.6, 0.6, 2), 1)
    room = _room_round(random, pieces, floor)
    depth, faces = _cast(room, rays, from_inside=True)
    paints = np.array([room.colour, room.colour, _random_colour(random, (0, 1), (0, 0.25))])
    colour = _shade(room, paints, light)[faces]
    instances = np.full(shape, -1, np.int16)
    for index, (placed, window) in enumerate(zip(pieces, windows, strict=True)):
        distances, faces = _cast(placed, rays[window])
        nearer = distances < depth[window]
        depth[window][nearer] = distances[nearer]
        colour[window][nearer] = _shade(placed, placed.colour, light)[faces[nearer]]
        instances[window][nearer] = index

    colour += _COLOUR_NOISE * random.standard_normal(colour.shape, np.float32)
    return View(
        colour.clip(0, 255).astype(np.uint8),
        _sense(random, depth),
        camera,
        np.array([_box(placed) for placed in pieces], np.float32),
        np.array([CLASSES.index(placed.kind) for placed in pieces], np.int64),
        instances,
    )


def _random_camera(random: np.random.Generator, shape: tuple[int, int]) -> Camera:
    pitch, roll = np.radians(random.uniform([14, -4], [26, 4]))
    ahead = np.array([0, np.cos(pitch), -np.sin(pitch)])
    level, below = np.array([1, 0, 0]), np.array([0, -np.sin(pitch), -np.cos(pitch)])
    right = np.cos(roll) * level + np.sin(roll) * below
    down = np.cos(roll) * below - np.sin(roll) * level
    focal, (height, width) = _FOCAL_LENGTH * shape[1], shape
    rotation = np.column_stack([right, down, ahead])
    return Camera(focal, focal, (width - 1) / 2, (height - 1) / 2, rotation)


def _random_colour(
    random: np.random.Generator, hue: furniture.Span, saturation: furniture.Span
) -> np.ndarray:
    low, high = zip(hue, saturation, (0.6, 0.95), strict=True)
    return 255 * np.array(colorsys.hsv_to_rgb(*random.uniform(low, high)))


def _furnish(
    random: np.random.Generator, camera: Camera, shape: tuple[int, int], floor: float
) -> tuple[list[Placed], list[tuple[slice, slice]]]:
    """Pieces that stand apart and in plain sight, and the rows and columns that each may cover."""
    pieces, windows = [], []
    # Each as (pieces, 2, 2): the lower and the upper corner, on the floor and in the image.
    footprints, outlines, covered = np.empty((0, 2, 2)), np.empty((0, 2, 2)), np.empty(0)
    for _ in range(_MOST):
        kind = CLASSES[random.integers(len(CLASSES))]
        piece = _MAKERS[kind](random)
        ahead, aside, headings = random.uniform(
            [1.5, -0.6, -np.pi], [4.0, 0.6, np.pi], (_PLACES, 3)
        ).T
        positions = np.column_stack([aside * ahead, ahead, np.full(_PLACES, floor)])
        size = [piece.width, piece.depth, np.array(piece.boxes)[:, 2].max()]
        (x, y, z), cos, sin = (_CORNERS * size).T, np.cos(headings), np.sin(headings)
        turned = np.outer(cos, x) - np.outer(sin, y), np.outer(sin, x) + np.outer(cos, y)
        corners = np.stack(np.broadcast_arrays(*turned, z), axis=-1) + positions[:, None]
        columns, rows, _ = camera.project(corners)
        footprint, outline = _extent(corners[..., :2]), _extent(np.stack([rows, columns], axis=-1))

        picture = np.array([[[0, 0], shape]]) - 0.5
        shared = _overlap(outline, outlines)
        fits = (
            (_overlap(outline, picture)[:, 0] > 0.9 * _area(outline))
            & ~_overlap(footprint + np.array([[-_GAP], [_GAP]]), footprints).any(axis=1)
            & (shared.sum(axis=1) < _MOST_COVERED * _area(outline))
            & (covered + shared < _MOST_COVERED * _area(outlines)).all(axis=1)
        )
        if not fits.any():
            continue
        place = fits.argmax()
        colour = _random_colour(random, _HUES.get(kind, (0, 1)), (0.5, 0.9))
        pieces.append(Placed(kind, piece, positions[place], headings[place], colour))
        (top, left), (bottom, right) = np.ceil(outline[place]).clip(0).astype(int)
        windows.append((slice(top, bottom), slice(left, right)))
        footprints = np.concatenate([footprints, footprint[place, None]])
        outlines = np.concatenate([outlines, outline[place, None]])
        covered = np.append(covered + shared[place], shared[place].sum())
    return pieces, windows


def _extent(points: np.ndarray) -> np.ndarray:
    return np.stack([points.min(axis=-2), points.max(axis=-2)], axis=-2)


def _area(rectangles: np.ndarray) -> np.ndarray:
    return (rectangles[:, 1] - rectangles[:, 0]).prod(axis=-1)


def _overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The area that each of (A, 2, 2) rectangles shares with each of (B, 2, 2)."""
    low = np.maximum(first[:, None, 0], second[:, 0])
    return (np.minimum(first[:, None, 1], second[:, 1]) - low).clip(0).prod(axis=-1)


def _room_round(random: np.random.Generator, pieces: list[Placed], floor: float) -> Placed:
    """One box, at any heading, that holds the camera and the pieces with a little to spare."""
    paint, heading = _random_colour(random, (0, 1), (0, 0.2)), random.uniform(0, np.pi / 2)
    room = Placed("room", furniture.Piece(0, 0), np.array([0, 0, floor]), heading, paint)
    corners = [(_CORNERS * each.box[1]) @ each.rotation.T + each.position for each in pieces]
    low, high = _extent(room.to_piece(np.concatenate([np.zeros((1, 3)), *corners])))
    low, high = low - random.uniform(0.2, 0.8, 3), high + random.uniform(0.2, 0.8, 3)
    room.piece.boxes.append(((low[0], high[0]), (low[1], high[1]), (0, random.uniform(2.5, 3))))
    return room


def _cast(
    placed: Placed, rays: np.ndarray, from_inside: bool = False
) -> tuple[np.ndarray, np.ndarray]:
    """For (H, W, 3) rays of unit depth: the depth of the first hit or infinity, and its face.

    A face is twice the piece's axis that it lies across, plus one if it looks along that axis.
    """
    spans = np.array(placed.piece.boxes) - placed.to_piece(np.zeros(3))[:, None]
    directions = np.tensordot(placed.rotation.T.astype(np.float32), rays, (1, 2))
    directions[directions == 0] = 1e-9
    depth, axes = np.full(rays.shape[:2], np.inf, np.float32), np.zeros(rays.shape[:2], int)
    for low, high in spans.astype(np.float32).transpose(0, 2, 1)[..., None, None]:
        at_low, at_high = low / directions, high / directions
        entries, exits = np.minimum(at_low, at_high), np.maximum(at_low, at_high)
        entry, leaving = entries.max(axis=0), exits.min(axis=0)
        crossings, hit = (exits, leaving) if from_inside else (entries, entry)
        first = (entry <= leaving) & (hit < depth)
        np.copyto(depth, hit, where=first)
        np.copyto(axes, np.where(crossings[2] == hit, 2, crossings[1] == hit), where=first)
    return depth, 2 * axes + (np.choose(axes, directions) < 0)


def _shade(placed: Placed, paints: np.ndarray, light: np.ndarray) -> np.ndarray:
    """(6, 3): the colour of each face, from one paint or one for each axis."""
    facing = np.outer(light @ placed.rotation / np.linalg.norm(light), [-1, 1])
    shaded = (0.72 + 0.28 * facing[..., None]) * paints.reshape(-1, 1, 3)
    return shaded.reshape(6, 3).astype(np.float32)


def _sense(random: np.random.Generator, depth: np.ndarray) -> np.ndarray:
    """Adds noise and holes: specks, the projector's shadow beside an edge, and one patch."""
    lost = (random.random(depth.shape, np.float32) < 0.01) | (depth > 0.98 * _RANGE)
    lost[:, :-1] |= depth[:, :-1] - depth[:, 1:] > 0.5
    top, left = random.integers(depth.shape)
    height, width = random.integers(1, depth.shape[1] // 12 + 1, 2)
    lost[top : top + height, left : left + width] = True
    noisy = depth + _DEPTH_NOISE * depth**2 * random.standard_normal(depth.shape, np.float32)
    return np.where(lost, 0, noisy.astype(float).round(3).clip(max=_RANGE)).astype(np.float32)


def _box(placed: Placed) -> list[float]:
    """A piece has its back towards its own +y, and a box's length lies along where it faces."""
    centre, (width, depth, height) = placed.box
    x, y, _ = -placed.rotation[:, 1]
    return [*centre, depth, width, height, np.arctan2(y, x)]
