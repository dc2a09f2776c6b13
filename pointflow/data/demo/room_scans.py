"""The rooms as a scanner would see them, in S3DIS's layout."""

from collections import Counter
from pathlib import Path

import numpy as np

from pointflow.config.datasets import GeneratedSettings
from pointflow.data.demo.rooms import Placed, Room, make_room

_SHELL_DENSITY, _DENSITY = 100, 175  # Points on a square metre. Small things need more.
_NOISE, _COLOUR_NOISE = 0.003, 10
_CLEARANCE = 0.005  # A surface with anything closer in front of it is hidden.
_TRAINING_AREAS, _TEST_AREA = (1, 2, 3, 4, 6), 5
_S3DIS_NAMES = {
    "bench": "chair",
    "stool": "chair",
    "desk": "table",
    "bookshelf": "bookcase",
    "cabinet": "bookcase",
}


def write_rooms(folder: Path, settings: GeneratedSettings) -> int:
    """Returns how many were written."""
    training = [_TRAINING_AREAS[i % len(_TRAINING_AREAS)] for i in range(settings.train)]
    areas = training + [_TEST_AREA] * settings.test
    rooms: Counter[int] = Counter()
    for area in areas:
        rooms[area] += 1
        random = np.random.default_rng([settings.seed, area, rooms[area]])
        _write_room(folder / f"Area_{area}" / f"office_{rooms[area]}", make_room(random), random)
    for area, count in rooms.items():
        heading = f"## Generated rooms of Area_{area}\n## Room, and its angle in degrees\n"
        angles = "".join(f"office_{number + 1} 0\n" for number in range(count))
        (folder / f"Area_{area}" / f"Area_{area}_alignmentAngle.txt").write_text(heading + angles)
    return len(areas)


def _write_room(folder: Path, room: Room, random: np.random.Generator) -> None:
    (folder / "Annotations").mkdir(parents=True)
    objects: Counter[str] = Counter()
    texts = []
    for placed, table in zip(room.pieces, scan(room, random), strict=True):
        if len(table):
            name = _S3DIS_NAMES.get(placed.kind, placed.kind)
            objects[name] += 1
            lines = "%.3f %.3f %.3f %d %d %d\n" * len(table) % tuple(table.ravel().tolist())
            texts.append(lines.encode())
            (folder / "Annotations" / f"{name}_{objects[name]}.txt").write_bytes(texts[-1])
    (folder / f"{folder.name}.txt").write_bytes(b"".join(texts))


def scan(room: Room, random: np.random.Generator) -> list[np.ndarray]:
    """For each piece, (N, 6): the position and colour of points on its open surfaces."""
    surfaces = [_sample(placed, random) for placed in room.pieces]
    xyz, normals = (np.concatenate(each) for each in zip(*surfaces, strict=True))
    owner = np.arange(len(surfaces)).repeat([len(points) for points, _ in surfaces])
    ahead = xyz + _CLEARANCE * normals
    seen = np.flatnonzero(((ahead > 0) & (ahead < room.size)).all(axis=1))
    for placed in room.pieces:
        seen = seen[~_inside(placed, ahead[seen])]

    light = random.uniform(0.8, 1.05) * (0.92 + 0.08 * normals[seen] @ random.uniform(-1, 1, 3))
    colour = np.array([placed.colour for placed in room.pieces])[owner[seen]] * light[:, None]
    colour = random.normal(colour, _COLOUR_NOISE).clip(0, 255)
    table = np.hstack([random.normal(xyz[seen], _NOISE), colour])
    return [table[owner[seen] == number] for number in range(len(surfaces))]


def _sample(placed: Placed, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Points spread evenly over the faces of a piece's boxes, and their outward normals."""
    spans = np.array(placed.piece.boxes)
    sizes = spans[..., 1] - spans[..., 0]
    areas = sizes.prod(axis=1, keepdims=True) / sizes  # of the face across each axis
    density = _SHELL_DENSITY if placed.kind in ("floor", "ceiling", "wall") else _DENSITY
    faces = np.arange(areas.size).repeat(random.poisson(2 * density * areas).ravel())
    box, across = faces // 3, np.eye(3)[faces % 3]
    side = random.integers(2, size=(len(faces), 1))
    shares = np.where(across, side, random.random(across.shape))
    xyz = placed.to_room(spans[box, :, 0] + shares * sizes[box])
    return xyz, across * (2 * side - 1) @ placed.rotation.T


def _inside(placed: Placed, points: np.ndarray) -> np.ndarray:
    low, high = placed.bounds()
    inside = ((points > low) & (points < high)).all(axis=1)
    near, spans = placed.to_piece(points[inside])[:, None], np.array(placed.piece.boxes)
    in_boxes = np.all((near > spans[..., 0]) & (near < spans[..., 1]), axis=2)
    inside[inside] = np.any(in_boxes, axis=1)
    return inside
