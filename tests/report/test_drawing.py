from xml.etree import ElementTree

import numpy as np

from pointflow.report.drawing import draw
from pointflow.tasks.figures import Gallery, Outline, Picture


def test_a_gallery_is_small_valid_svg_in_which_names_stay_text():
    photo = np.random.default_rng(0).integers(0, 256, (300, 400, 3), np.uint8)
    outline = Outline(np.array([[[0, 0], [9, 9]]]), 0, "0.50")
    svg = draw(Gallery("Title", ["<b>$x$\x07"], [[Picture("a&b.jpg", photo, [outline])]]), "")
    texts = set(ElementTree.fromstring(svg).itertext())
    assert {"<b>$x$\ufffd", "a&b.jpg", "0.50"} <= texts
    assert len(svg) < photo.nbytes / 2
