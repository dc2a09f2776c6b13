import numpy as np
import pytest
from PIL import Image
from scipy.io import loadmat, savemat

from pointflow.data.frames.frame import Frame
from pointflow.errors import InputError

# With f = 2, a 1-based centre of (2, 1.5) and no tilt, these lie on the first and last pixels.
POINTS = [[-1, 2, 0.5], [2, 4, -1]]
DEPTH = [[2, 0, 0], [0, 0, 4]]
LABELS = "bed 1 1 2e+00 2 1 2 3 0.5 1 -1.5 0 1\ncoffee table 1 1 2 2 0 0 0 1 1 1 1 0\n"
BED = [1, 2, 3, 2, 1, 3, np.pi / 2]


def write_cloud(root, name, xyz):
    savemat(root / f"depth/{name}.mat", {"instance": np.pad(np.float32(xyz), [(0, 0), (0, 4)])})


@pytest.fixture
def raw(tmp_path):
    root = tmp_path / "raw" / "sunrgbd_trainval"
    for folder in ("image", "depth", "calib", "label_v1"):
        (root / folder).mkdir(parents=True)
    for number, labels in enumerate([LABELS, ""], start=1):
        name = f"{number:06}"
        Image.new("RGB", (3, 2), (100 * number, 0, 0)).save(root / f"image/{name}.jpg")
        write_cloud(root, name, POINTS)
        (root / f"calib/{name}.txt").write_text("1 0 0 0 1 0 0 0 1\n2 0 0 0 2 0 2 1.5 1\n")
        (root / f"label_v1/{name}.txt").write_text(labels)
    (root / "train_data_idx.txt").write_text("1\n")
    (root / "val_data_idx.txt").write_text("2\n")
    return root


def test_real_frames_give_votenets_boxes_and_their_own_points(real_data, ingest_rows):
    done = ingest_rows("sunrgbd", real_data / "sunrgbd")
    assert [row["split"] for row in done.rows.values()] == ["train", "train", "test", "test"]
    assert done.manifest.facts["annotations"] == "v1 boxes, extracted layout"
    assert done.manifest.facts["size_templates"][7] == [0.500618, 0.632163, 0.683424]
    for name in ("000001", "000002"):
        theirs = np.load(real_data / f"sunrgbd/votenet_prepared/{name}_bbox.npy")
        expected = theirs[:, :7] * [1, 1, 1, 2, 2, 2, -1]  # half sizes, and a clockwise angle
        np.testing.assert_allclose(done.rows[name]["boxes"], expected, atol=1e-6)
        assert done.rows[name]["labels"].tolist() == theirs[:, 7].tolist()
    for name, row in done.rows.items():
        frame = Frame.from_row(row)
        cloud = loadmat(real_data / f"sunrgbd/sunrgbd_trainval/depth/{name}.mat")["instance"]
        columns, rows, _ = np.array(frame.camera.project(cloud[:, :3])).round().astype(int)
        np.testing.assert_array_equal(frame.colour[rows, columns], (255 * cloud[:, 3:]).round())
        np.testing.assert_allclose(frame.points(730 * rows + columns), cloud[:, :3], atol=1e-4)
        assert np.count_nonzero(frame.depth) == len(cloud)


def test_real_v2_boxes_are_the_revised_ones(real_data, ingest_rows):
    root = real_data / "sunrgbd/sunrgbd_trainval"
    done = ingest_rows("sunrgbd", root, boxes="v2", classes=["lamp", "night_stand"])
    row = done.rows["000001"]
    assert row["labels"].tolist() == [1, 0] and "size_templates" not in done.manifest.facts
    np.testing.assert_allclose(row["boxes"][0, :3], [2.5831, 4.8117, -0.7867], atol=1e-4)


def test_a_frame_worked_by_hand(raw, ingest_rows):
    done = ingest_rows("sunrgbd", raw.parent)
    frame = Frame.from_row(done.rows["000001"])
    assert frame.depth.tolist() == DEPTH and frame.labels.tolist() == [0]
    np.testing.assert_allclose(frame.boxes, [BED], atol=1e-6)
    assert done.rows["000002"]["boxes"].shape == (0, 7)
    assert "1 train frame with 1 box, 1 test frame with 0 boxes" in done.said
    assert "not in `classes`: 1, in 000001 (`coffee table`)" in done.said


def test_files_as_windows_saves_them_read_like_clean_ones(raw, ingest_rows):
    clean = ingest_rows("sunrgbd", raw).manifest
    for file in raw.rglob("*.txt"):
        file.write_text("\n" + file.read_text().replace("\n", " \n\n"), "utf-8-sig", newline="\r\n")
    (raw / "image/000001.jpg").rename(raw / "image/000001.JPG")
    (raw / "depth/._000001.mat").write_text("litter")
    assert ingest_rows("sunrgbd", raw).manifest == clean


def test_points_that_no_depth_map_could_hold_are_counted(raw, ingest_rows):
    write_cloud(raw, "000001", [[-1, 2, 0.5], [-2, 4, 1], [2.4, 4, -1], [0, -1, 0], [np.nan] * 3])
    write_cloud(raw, "000002", np.zeros((0, 3)))
    done = ingest_rows("sunrgbd", raw)
    assert Frame.from_row(done.rows["000001"]).depth.tolist() == DEPTH
    for note in (
        "the image: 2",
        "behind another: 1",
        "centre: 1",
        "no depth reading: 1, in 000002",
    ):
        assert note in done.said


def test_flat_boxes_are_scored_but_not_trained_on(raw, ingest_rows):
    for file in raw.glob("label_v1/*"):
        file.write_text("bed 1 1 2 2 1 2 3 1 0.0004 1 0 1\nbed 1 1 2 2 NaN 2 3 1 1 1 0 1")
    done = ingest_rows("sunrgbd", raw)
    assert [len(row["boxes"]) for row in done.rows.values()] == [0, 1]
    assert "under 1 mm: 1" in done.said and "infinite number: 2" in done.said


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("depth/000002.mat", None, r"000002.mat is missing. .* 1 of 2 \(000002\)"),
        ("label_v1/000002.txt", None, "label_v1/000002.txt is missing"),
        ("val_data_idx.txt", None, "val_data_idx.txt is missing"),
        ("val_data_idx.txt", "2 1", "000001 is in both"),
        ("val_data_idx.txt", "two", "val_data_idx.txt cannot be read"),
        ("depth/000001.mat", "MATLAB 5.0", "000001.mat cannot be read"),
        ("image/000001.jpg", "JFIF", "000001.jpg cannot be read: it is not a whole image"),
        ("calib/000001.txt", "1 0 0", "it holds 3 numbers, not 18"),
        ("calib/000001.txt", "1 0 0 0 1 0 0 0 1 2 0 2 0 2 1.5 0 0 1", "the intrinsics are not"),
        ("calib/000001.txt", "1 0 0 0 1 0 0 0 1 90 0 0 0 90 0 2 1 1", "2 of the 2 points"),
        ("label_v1/000001.txt", LABELS + "bed 1 2 3", "000001.txt, line 3"),
    ],
)
def test_a_missing_or_damaged_file_is_explained(raw, ingest_rows, file, content, message):
    (raw / file).write_text(content) if content else (raw / file).unlink()
    with pytest.raises(InputError, match=message):
        ingest_rows("sunrgbd", raw)


def test_one_version_of_the_boxes_never_stands_in_for_the_other(raw, ingest_rows):
    with pytest.raises(InputError, match=r"has no label folder.*`boxes: v1`"):
        ingest_rows("sunrgbd", raw, boxes="v2")
