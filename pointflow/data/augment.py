"""Random changes to a shape. All randomness comes from the generator that is passed in."""

import numpy as np

from pointflow.config.experiments import ShapeAugmentation
from pointflow.data.shapes import Shape


def augment(shape: Shape, random: np.random.Generator, settings: ShapeAugmentation) -> Shape:
    # Ball query keeps the first points it finds, so their order is always drawn anew.
    order = random.permutation(len(shape["xyz"]))[: settings.points]
    if settings.drop:
        order[random.random(len(order)) < random.uniform(0, settings.drop)] = order[0]

    matrix = rotation(2, random.uniform(0, 2 * np.pi)) if settings.rotate else np.eye(3)
    if settings.tilt:
        for axis, angle in enumerate(clipped_normal(random, 3, settings.tilt, sigmas=3)):
            matrix = matrix @ rotation(axis, angle)
    matrix = matrix * _scales(random, settings)

    shape = transform(shape, matrix, order)
    shape["xyz"] += random.uniform(-settings.shift, settings.shift, 3).astype(np.float32)
    if settings.jitter:
        shape["xyz"] += clipped_normal(random, (len(order), 3), settings.jitter, sigmas=5)
    return shape


def vote(shape: Shape, number: int, votes: int, trained_with: ShapeAugmentation) -> Shape:
    """One of the views that a vote averages. The first is the shape itself.

    A model that never saw a turned shape is shown rescaled ones instead.
    """
    if number == 0:
        return shape
    random = np.random.default_rng(number)
    if trained_with.rotate:
        matrix = rotation(2, 2 * np.pi * number / votes)
    else:
        matrix = np.eye(3) * _scales(random, trained_with)
    return transform(shape, matrix, random.permutation(len(shape["xyz"])))


def transform(shape: Shape, matrix: np.ndarray, order: np.ndarray) -> Shape:
    """The points in `order`, as row vectors times `matrix`. Normals stay normal."""
    moved = {key: values.take(order, axis=0) for key, values in shape.items()}
    moved["xyz"] = moved["xyz"] @ matrix.astype(np.float32)
    if "normal" in moved:
        moved["normal"] = turn_normals(moved["normal"], matrix)
    return moved


def turn_normals(normals: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    turned = normals @ np.linalg.inv(matrix).T.astype(np.float32)
    return turned / np.linalg.norm(turned, axis=1, keepdims=True).clip(1e-12)


def rotation(axis: int, angle: float) -> np.ndarray:
    """Turns row vectors anticlockwise about a coordinate axis."""
    first, second = (axis + 1) % 3, (axis + 2) % 3
    matrix = np.eye(3)
    matrix[first, first] = matrix[second, second] = np.cos(angle)
    matrix[first, second], matrix[second, first] = np.sin(angle), -np.sin(angle)
    return matrix


def _scales(random: np.random.Generator, settings: ShapeAugmentation) -> np.ndarray:
    low, high = settings.scale
    return random.uniform(low, high, size=3 if settings.stretch else 1)


def clipped_normal(
    random: np.random.Generator, size: int | tuple[int, ...], sigma: float, sigmas: float
) -> np.ndarray:
    return sigma * random.standard_normal(size, np.float32).clip(-sigmas, sigmas)
