import io

import numpy as np
import pytest
from PIL import Image

from pointflow.config.detection2d import ImageAugmentation, Resize
from pointflow.data.images.annotated import AnnotatedImage, Annotations
from pointflow.data.images.augment import augment, fitted


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        ((640, 480), (1066, 800)),
        ((427, 640), (800, 1199)),
        ((640, 200), (1334, 417)),
        ((500, 500), (800, 800)),
        ((1, 9000), (1, 1333)),
    ],
)
def test_the_published_resize_rule(size, expected):
    assert fitted(size, 800, 1333) == expected


def test_the_default_sizes_are_the_published_ones_in_proportion():
    assert ImageAugmentation().short_sides(Resize()) == list(range(480, 801, 32))
    assert ImageAugmentation().short_sides(Resize(short=400)) == list(range(240, 401, 16))
    assert Resize().limit == 1333


@pytest.mark.parametrize("scale", [1, 3])
def test_a_box_stays_on_its_pixels(scale):
    """The file may be smaller than the picture that was annotated."""
    pixels = np.zeros((100, 200), np.uint8)
    pixels[20:50, 10:45] = 255
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    boxes = scale * np.array([[10.0, 20, 35, 30], [0, 0, 200, 100]])
    annotations = Annotations(boxes, np.array([3, 1]), np.ones(2), np.array([False, True]))
    encoded = np.frombuffer(file.getvalue(), np.uint8)
    image = AnnotatedImage("a", "1", encoded, False, (200 * scale, 100 * scale), annotations)
    seen = set()
    for seed in range(60):
        view = augment(image, np.random.default_rng(seed), ImageAugmentation(), Resize(short=160))
        bright = np.argwhere(view.pixels[..., 0] > 127)[:, ::-1]
        if not len(bright):
            assert (view.boxes[:, 2] < 0.02).all()
            seen.add("gone")
            continue
        low, high = bright.min(axis=0), bright.max(axis=0) + 1
        found = view.boxes * np.tile(view.pixels.shape[1::-1], 2)
        assert np.allclose(found, [[*(low + high) / 2, *(high - low)]], atol=1.01)
        assert view.labels.tolist() == [3]
        seen.add("left" if view.boxes[0, 0] < 0.5 else "right")
    assert seen == {"left", "right", "gone"}
