"""Runs a detector on images, and turns its outputs into boxes in pixels."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from pointflow.config.detection2d import Resize
from pointflow.data.images.augment import fitted, resized
from pointflow.data.images.decoding import Size
from pointflow.tasks.detection2d.batches import model_inputs
from pointflow.tasks.detection2d.losses import corners

MOST_SCORED = 100  # detections in an image


class Found(NamedTuple):
    """One image's detections, by falling score, and neither clipped nor thinned."""

    boxes: np.ndarray  # (K, 4) float64: x, y, width and height, in pixels
    labels: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True)
class Detections:
    """What `predict` returns, by falling score."""

    boxes: np.ndarray  # (K, 4): left, top, right and bottom, in pixels of the upright image
    scores: np.ndarray
    labels: list[str]
    codes: list[int | str | None]  # the category ids of the training file


def detect(
    model: nn.Module,
    images: Sequence[Image.Image],
    sizes: Sequence[Size],
    resize: Resize,
    device: torch.device,
    most: int | None = MOST_SCORED,
    budget: int | None = None,
) -> list[Found]:
    """Boxes in images of `sizes`. Padding would change them, so only equal sizes share a batch."""
    batches, found = defaultdict(list), {}
    for number, size in enumerate(sizes):
        batches[fitted(size, resize.short, resize.limit)].append(number)
    for size, numbers in _within(budget, batches):
        pictures = [torch.from_numpy(resized(images[each], size)).to(device) for each in numbers]
        output = model(*model_inputs(pictures))
        last = output.logits[-1].cpu(), output.boxes[-1].cpu()
        for number, logits, boxes in zip(numbers, *last, strict=True):
            found[number] = best_pairs(logits, boxes, sizes[number], most)
    return [found[number] for number in range(len(images))]


def _within(budget: int | None, batches: dict[Size, list[int]]) -> Iterator[tuple[Size, list[int]]]:
    """Divides them until each has at most `budget` pixels, or one image."""
    for size, numbers in batches.items():
        step = max(1, budget // prod(size)) if budget else len(numbers)
        yield from ((size, numbers[start : start + step]) for start in range(0, len(numbers), step))


def best_pairs(logits: Tensor, boxes: Tensor, size: Size, most: int | None) -> Found:
    """The best of (Q, C) pairs of a query and a class, so one box may come with several labels."""
    best, pairs = logits.flatten().float().topk(min(most or logits.numel(), logits.numel()))
    queries, labels = np.divmod(pairs.numpy(), logits.shape[1])
    low, high = (each.numpy()[queries] * size for each in corners(boxes.double()))
    # Rounded here, so that the results file is short and gives the very scores that we report.
    return Found(np.hstack([low, high - low]).round(2), labels, best.sigmoid().double().numpy())
