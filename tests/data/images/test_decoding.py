import io

import numpy as np
import pytest
from PIL import Image

from pointflow.data.images.decoding import check, decode
from pointflow.errors import InputError

GREY = np.arange(0, 240, 20, np.uint8).reshape(3, 4)
COLOUR = np.stack([GREY, GREY // 2, 255 - GREY], axis=2)


def encoded(image, format):
    image.save(file := io.BytesIO(), format)
    return file.getvalue()


@pytest.mark.parametrize(
    ("image", "format", "expected"),
    [
        (Image.fromarray(GREY), "PNG", GREY[..., None]),
        (Image.fromarray(GREY.astype(np.uint16) * 257), "PNG", GREY[..., None]),
        (Image.fromarray(GREY.astype(np.uint16) * 16), "TIFF", GREY[..., None]),
        (Image.fromarray(np.float32([[0, 0.2, np.nan, 1]])), "TIFF", [[[0], [51], [0], [255]]]),
        (Image.fromarray(COLOUR).convert("CMYK"), "TIFF", COLOUR),
        (Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG", [0, 255, 255]),
        (Image.fromarray(COLOUR).quantize(12), "GIF", COLOUR),
        (Image.fromarray(COLOUR).convert("RGBA"), "PNG", COLOUR),
    ],
    ids=["grey", "16-bit", "12-bit", "float", "CMYK", "CMYK JPEG", "palette", "alpha"],
)
def test_every_kind_of_pixel_becomes_rgb_whatever_the_suffix(image, format, expected):
    data = encoded(image, format)
    pixels = np.asarray(decode(data, "a.jpg", turn=False))
    assert check(data, "a.jpg").size == image.size
    assert pixels.shape == (image.height, image.width, 3) and (pixels == expected).all()


@pytest.mark.parametrize("data", [b"", b"<html>", encoded(Image.fromarray(COLOUR), "EPS")])
def test_what_is_no_plain_image_is_refused(data):
    with pytest.raises(InputError, match=r"a\.jpg is not an image"):
        check(data, "a.jpg")
