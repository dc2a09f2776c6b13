"""DETR's resizing and augmentation."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from pointflow.config.detection2d import ImageAugmentation, Resize
from pointflow.data.images.annotated import AnnotatedImage, clip
from pointflow.data.images.decoding import Size


class View(NamedTuple):
    pixels: np.ndarray  # (H, W, 3) uint8
    boxes: np.ndarray  # (K, 4) float32: centre x and y, width and height, as fractions of the view
    labels: np.ndarray


def fitted(size: Size, short: int, long: int | None = None) -> Size:
    """`size` scaled to a short side of `short`, or less if the long side would exceed `long`."""
    least, most = sorted(size)
    if long and short * most > long * least:
        short = round(long * least / most)
    sides = (short, short * most // least) if short else (1, long or 1)
    return sides if size[0] <= size[1] else (sides[1], sides[0])


def resized(image: Image.Image, size: Size, window: np.ndarray | None = None) -> np.ndarray:
    """(H, W, 3) uint8 of the image, or of a window whose corners are fractions of it."""
    box = None if window is None else tuple(window * np.tile(image.size, 2))
    return np.array(image.resize(size, Image.Resampling.BILINEAR, box))


def augment(
    image: AnnotatedImage, random: np.random.Generator, settings: ImageAugmentation, resize: Resize
) -> View:
    """The published steps resize, crop and resize again. Here the pixels are resampled once."""
    corners, labels = image.annotations.learnable(image.size)
    size, window = image.size, None
    if random.random() < settings.crop:
        whole = fitted(size, int(random.choice(settings.crop_sizes)))
        least, most = (np.minimum(whole, side) for side in settings.crop_sides)
        sides = random.integers(least, most, endpoint=True)
        start = random.integers(0, whole - sides, endpoint=True)
        corners = corners * np.tile(np.divide(whole, size), 2) - np.tile(start, 2)
        size, window = tuple(sides.tolist()), np.r_[start, start + sides] / np.tile(whole, 2)
    corners, visible = clip(corners, size)
    low, high = corners[visible, :2] / size, corners[visible, 2:] / size
    boxes = np.hstack([(low + high) / 2, high - low]).astype(np.float32)
    short = int(random.choice(settings.short_sides(resize)))
    pixels = resized(image.decode(), fitted(size, short, resize.limit), window)
    if settings.flip and random.random() < 0.5:
        pixels, boxes[:, 0] = pixels[:, ::-1].copy(), 1 - boxes[:, 0]
    return View(pixels, boxes, labels[visible])
