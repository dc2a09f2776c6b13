import io

import numpy as np
import pytest
from PIL import Image

from pointflow.data.frames.camera import Camera
from pointflow.data.frames.frame import Frame

# Looking straight down, with the top of the image towards +y.
CAMERA = Camera(2.0, 4.0, 1.0, 0.5, np.array([[1.0, 0, 0], [0, -1, 0], [0, 0, -1]]))
COLOUR = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)


def make_frame(depth):
    Image.fromarray(COLOUR).save(file := io.BytesIO(), "PNG")
    return Frame(np.frombuffer(file.getvalue(), np.uint8), np.float32(depth), CAMERA)


def test_pixels_lift_to_points_worked_by_hand_and_project_back():
    points = make_frame([[0, 0, 2], [4, 0, 0]]).points(np.array([2, 3]))
    assert points.tolist() == [[1, 0.25, -2], [-2, -0.5, -4]] and points.dtype == np.float32
    assert np.array(CAMERA.project(points)).tolist() == [[2, 0], [0, 1], [2, 4]]


@pytest.mark.parametrize("odd", [1.257, 1.2574, 70.0], ids=["millimetres", "finer", "farther"])
def test_a_row_loses_nothing(odd):
    frame = make_frame([[0, 0.001, 8], [odd, 3.333, 0]])
    back = Frame.from_row(frame.to_row())
    np.testing.assert_array_equal(back.depth, frame.depth, strict=True)
    np.testing.assert_array_equal(back.colour, COLOUR, strict=True)
    np.testing.assert_array_equal(back.points(np.arange(6)), frame.points(np.arange(6)))
    assert back.boxes.shape == (0, 7)
