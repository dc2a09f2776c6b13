import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from pointflow.data.frames.reading import find_frames, read_frame
from pointflow.errors import InputError
from tests.rgbd import CRATE, INTRINSICS, SHARED, write_json, write_wall

PIXEL = np.array([2 * 32 + 26])  # 1 m to the right of the axis and 1 m above it, 2 m away
# A level camera at (10, 20, 1.5) that looks along the world's -x, with z up.
POSE = [[0, 0, -1, 10], [1, 0, 0, 20], [0, -1, 0, 1.5], [0, 0, 0, 1]]
POSED = {"gravity": None, "pose": POSE, "world_up": "z", "camera_axes": "opencv"}
IN_WORLD = CRATE | {"centre": [8, 20.5, 1.25], "yaw": 0.25 + np.pi / 2}
# The same in ARKit's conventions, whose world has that z as y, and that y as -z.
ARKIT = POSED | {"pose": [[0, 0, 1, 10], [0, 1, 0, 1.5], [-1, 0, 0, -20]]}
ARKIT |= {"world_up": "y", "camera_axes": "opengl"}


@pytest.mark.parametrize(
    ("keys", "box", "point"),
    [
        ({}, CRATE, [1, 2, 1]),
        ({"box_axes": "camera"}, CRATE | {"centre": [0.5, 0.25, 2]}, [1, -1, 2]),
        (POSED, IN_WORLD, [8, 21, 2.5]),
        (POSED | {"box_axes": "level"}, CRATE, [1, 2, 1]),
        (ARKIT, IN_WORLD | {"centre": [8, 1.25, -20.5]}, [8, 2.5, -21]),
    ],
)
def test_every_convention_gives_one_upright_frame_and_leads_back(tmp_path, keys, box, point):
    frame = read_frame(write_wall(tmp_path / "a.json", boxes=[box], **keys))
    assert_allclose(frame.points(PIXEL), [[1, 2, 1]], atol=1e-6)
    assert_allclose(frame.boxes, [[0.5, 2, -0.25, 0.6, 0.4, 0.5, 0.25]], atol=1e-6)
    assert_allclose(frame.axes.points_to_user(frame.points(PIXEL)), [point], atol=1e-6)
    given = [*box["centre"], *box["size"], box["yaw"]]
    assert_allclose(frame.axes.to_user(frame.boxes), [given], atol=1e-6)


@pytest.mark.parametrize(
    ("gravity", "point"),
    [([0, 0, 1], [1, 1, -2]), ([1, 0, 0], [1, 2, -1]), ([0, -1, 0], [-1, 2, -1])],
    ids=["looking down", "on its side", "upside down"],
)
def test_any_camera_is_stood_upright(tmp_path, gravity, point):
    path = write_wall(tmp_path / "a.json", gravity=gravity, upside_down=True, boxes=None)
    assert_allclose(read_frame(path).points(PIXEL), [point], atol=1e-6)


def test_the_nearest_file_gives_each_value(tmp_path):
    write_json(tmp_path / "shared.json", SHARED | {"gravity": [0, 0, 1]})
    write_json(tmp_path / "방 1/shared.json", {"depth_scale": 0.002})
    path = write_wall(tmp_path / "방 1/a.json", intrinsics=None, depth_scale=None, boxes=None)
    assert_allclose(read_frame(path).points(PIXEL), [[2, 4, 2]], atol=1e-6)


def test_a_frame_takes_the_shared_boxes_that_it_sees(tmp_path):
    behind = IN_WORLD | {"label": "behind", "centre": [12, 20, 1]}
    write_json(tmp_path / "shared.json", {"boxes": [behind, IN_WORLD]})
    assert read_frame(write_wall(tmp_path / "a.json", **POSED, boxes=None)).names == ["crate"]


def test_no_boxes_key_is_not_an_empty_list(tmp_path):
    assert read_frame(write_wall(tmp_path / "a.json", boxes=None)).names is None
    assert read_frame(write_wall(tmp_path / "a.json", boxes=[])).names == []


def test_a_stray_box_is_left_out_and_counted(tmp_path):
    stray, repairs = CRATE | {"label": "stray", "centre": [0, 9, 0]}, []
    frame = read_frame(write_wall(tmp_path / "a.json", boxes=[stray, CRATE]), repairs=repairs)
    assert (frame.names, frame.boxes[0, 1], repairs[0].count) == (["crate"], 2, 1)


def test_aligned_float_depth_at_half_the_scale_keeps_its_geometry(tmp_path):
    path = write_wall(tmp_path / "a.json", depth=".\\d.npy", depth_scale=1, aligned=True)
    depth = np.full((12, 16), 2, np.float32)
    depth[0, :4] = np.nan, np.inf, -1, 65535
    np.save(tmp_path / "d.npy", depth)
    frame = read_frame(path)
    assert frame.colour.shape == (12, 16, 3) and not frame.depth[0, :4].any()
    # Its centre is at (26.5, 2.5) in the colour image.
    assert_allclose(frame.points(np.array([16 + 13])), [[1.05, 2, 0.95]], atol=1e-6)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"gravity": None}, "which way is up"),
        ({"gravity": [0, 0, 0]}, "no direction"),
        ({"gravity": [0, -9.8, 0]}, "accelerometer"),
        ({"gravity": None, "gravty": [0, 1, 0]}, "Did you mean `gravity`"),
        ({"depth_scale": None}, "no `depth_scale`"),
        ({"depth_scale": 1}, "median depth of 2,000 m"),
        ({"depth_scale": 1e-6}, "median depth of 0.002 m"),
        ({"depth_scale": 1e308}, "median depth of inf m"),
        ({"depth": "a.jpg"}, "24 x 32 x 3 values of uint8"),
        ({"depth": "grey.png"}, "24 x 32 values of uint8"),
        ({"depth": "half.png"}, '16 x 12 pixels.*"aligned": true'),
        ({"depth": "wide.png", "aligned": True}, r"Align the depth to the colour image\.$"),
        ({"depth": "cut.npy"}, "cut.npy is damaged"),
        ({"depth": "b.png"}, "b.png, which is missing"),
        ({"colour": "a.png"}, "8-bit image"),
        ({"intrinsics": INTRINSICS | {"cx": 8}}, "far from the middle"),
        ({"intrinsics": INTRINSICS | {"width": 64, "height": 48}}, "for 64 x 48"),
        ({"intrinsics": INTRINSICS | {"fx": 0.9}}, "focal length"),
        (POSED | {"gravity": [0, 1, 0]}, "Keep one"),
        (POSED | {"world_up": None}, "no `world_up`"),
        (POSED | {"camera_axes": "opengl"}, "upside down"),
        (POSED | {"pose": np.transpose(POSE).tolist()}, "transpose"),
        (POSED | {"pose": np.diag([2.0, 2, 2, 1]).tolist()}, "not a rotation"),
        (POSED | {"pose": np.diag([-1.0, 1, 1, 1]).tolist()}, "mirrors"),
        ({"box_axes": "world"}, "no `pose`"),
        ({"boxes": [CRATE | {"centre": [0.5, 0.25, 2]}]}, 'fit with `"box_axes": "camera"`'),
        ({"boxes": [CRATE | {"centre": [500, 2000, -250]}]}, "far from every point"),
        ({"boxes": [CRATE | {"size": [60, 40, 50]}]}, "in metres"),
    ],
)
def test_the_usual_mistakes_are_refused(tmp_path, keys, message):
    Image.new("L", (32, 24), 99).save(tmp_path / "grey.png")
    Image.new("I;16", (16, 12), 2000).save(tmp_path / "half.png")
    Image.new("I;16", (16, 9), 2000).save(tmp_path / "wide.png")
    (tmp_path / "cut.npy").write_bytes(b"\x93NUMPY\x01\x00")
    with pytest.raises(InputError, match=message) as refusal:
        read_frame(write_wall(tmp_path / "a.json", **keys))
    assert str(refusal.value).startswith(str(tmp_path))


def test_frames_are_found_among_other_files_even_if_their_json_is_cut(tmp_path):
    whole, cut = write_wall(tmp_path / "a/1.JSON"), tmp_path / "a/2.json"
    cut.write_text('{"depth": "2.png", "gra', "utf-16")
    write_json(tmp_path / "a/shared.json", {"depth": "same.png"})
    write_json(tmp_path / "notes.json", {"color": "red", "depth": 3})
    for kind in ("image", "depth", "extrinsics"):
        (tmp_path / "sun" / kind).mkdir(parents=True)
    (tmp_path / "sun/intrinsics.txt").touch()
    assert find_frames(tmp_path) == [whole, cut, tmp_path / "sun"]
    assert find_frames(whole) == [whole] and find_frames(tmp_path / "sun") == [tmp_path / "sun"]
    assert find_frames(tmp_path / "notes.json") == find_frames(tmp_path / "absent") == []
