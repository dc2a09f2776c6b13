from collections import defaultdict

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from scipy.io import loadmat

import pointflow
from pointflow.data.datasets.rgbd import Rgbd
from pointflow.data.datasets.sunrgbd import SunRgbd
from pointflow.data.frames.box_file import boxes_json
from pointflow.data.frames.frame import Frame
from pointflow.data.frames.reading import read_frame
from pointflow.errors import InputError
from pointflow.records import Results
from pointflow.stages.evaluate import evaluate
from pointflow.stages.ingest import ingest
from pointflow.stages.train import train
from tests.data.frames.geometry import inside
from tests.detectors import entry
from tests.projects import write_params
from tests.rgbd import CRATE, SHARED, rewrite, write_json, write_wall


def all_rows(dataset):
    survey = dataset.survey()
    return survey, [row for source in survey.sources for row in dataset.rows(source)]


@pytest.fixture(scope="module")
def rewritten(real_data, tmp_path_factory):
    """The folder of SUN RGB-D's four frames as a user's own, their classes, and the originals."""
    folder = tmp_path_factory.mktemp("rewritten")
    survey, rows = all_rows(SunRgbd(real_data / "sunrgbd"))
    frames = {row["name"]: Frame.from_row(row) for row in rows if isinstance(row, dict)}
    for name, frame in frames.items():
        names = [survey.classes[label] for label in frame.labels]
        rewrite(frame, names, folder / "frames" / name / "frame.json")
    return folder / "frames", survey.classes, frames


def test_sun_rgbds_frames_give_the_same_points_and_boxes(rewritten, real_data):
    folder, classes, originals = rewritten
    _, rows = all_rows(Rgbd(folder, classes=classes))
    assert len(rows) == 4
    for row in rows:
        frame, original = Frame.from_row(row), originals[row["group"]]
        columns, lines = np.nonzero(frame.depth.T)  # MATLAB lists pixels column by column.
        xyz = frame.points(lines * frame.depth.shape[1] + columns)
        stored = loadmat(real_data / f"sunrgbd/sunrgbd_trainval/depth/{row['group']}.mat")
        assert_allclose(xyz, stored["instance"][:, :3], rtol=0, atol=1e-4)
        assert row["depth_type"] == "uint16" and np.array_equal(frame.image, original.image)
        assert np.array_equal(frame.boxes, original.boxes) and len(frame.boxes)
        assert np.array_equal(frame.labels, original.labels)


@pytest.mark.slow
def test_a_detector_trains_and_predicts_boxes_that_serve_as_labels(rewritten, tmp_path):
    folder, _, originals = rewritten
    project = write_params(
        tmp_path,
        generated={},
        datasets={"frames": {"format": "rgbd", "path": str(folder)}},
        experiments={"e": entry(train={"epochs": 2, "batch": 2})},
    )
    ingest(project, "frames")
    train(project, "e")
    evaluate(project, "e")
    assert 0 <= Results.read(project.runs / "e").mean["map25"] <= 1

    model, frame = pointflow.load(project.model("e")), originals["000001"]
    level = model.predict(folder / "000001/frame.json", confidence=0)
    # The world is a quarter turn about z from the level axes, and far from its origin.
    turn, shift = np.array([[0, -1, 0], [1, 0, 0], [0, 0, 1]]), [6e5, 6e6, 30]
    pose = np.c_[turn @ frame.camera.rotation, shift].tolist()
    posed = {"gravity": None, "pose": pose, "world_up": "z", "camera_axes": "opencv"}
    names = ["in other axes"] * len(frame.boxes)
    found = model.predict(rewrite(frame, names, tmp_path / "a.json", **posed), confidence=0)
    assert found.labels == level.labels != []
    assert_allclose(found.boxes[:, :3] - shift, level.boxes[:, :3] @ turn.T, atol=0.01)
    assert_allclose(found.boxes[:, 3:], level.boxes[:, 3:] + [0, 0, 0, np.pi / 2], atol=0.01)

    written = boxes_json(found.boxes, found.labels, found.confidence)
    labelled = read_frame(rewrite(frame, names, tmp_path / "a.json", **posed, **written))
    xyz = frame.points(np.flatnonzero(frame.depth))
    assert labelled.names == level.labels
    for box, expected in zip(labelled.boxes, level.boxes, strict=True):
        assert np.mean(inside(xyz, box) != inside(xyz, expected)) < 0.002


def test_whole_recordings_are_held_out(tmp_path):
    for recording in range(10):
        for name in ("a.json", "later/b.json"):
            write_wall(tmp_path / f"{recording}" / name)
    splits = defaultdict(list)
    for source in Rgbd(tmp_path).survey().sources:
        splits[source.name[0]].append(source.split)
    assert sorted(splits.values()) == [["test"] * 2] * 2 + [["train"] * 2] * 8


def test_frames_and_boxes_that_are_left_out_are_counted(tmp_path):
    write_wall(tmp_path / "Train/1.json", boxes=[CRATE, CRATE | {"label": "cat"}])
    write_wall(tmp_path / "Train/2.json", boxes=[])
    write_wall(tmp_path / "Train/3.json", boxes=None)
    write_wall(tmp_path / "Train/4.json")
    Image.new("I;16", (32, 24)).save(tmp_path / "Train/4.png")
    write_wall(tmp_path / "test/1.json", boxes=[CRATE | {"label": "Crate"}])
    assert Rgbd(tmp_path).survey().classes == ["cat", "crate"]
    survey, rows = all_rows(Rgbd(tmp_path, classes=["CRATE"]))
    assert [
        (each["split"], each["labels"].tolist()) if isinstance(each, dict) else each.place
        for each in rows
    ] == [("train", [0]), "Train/1.json (`cat`)", ("train", []), "Train/4.json", ("test", [0])]
    assert survey.notes[0].endswith("having no `boxes`: 1, first Train/3.json.")


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ({"1.json": {}, "2.json": {}}, "under two recordings"),
        ({"train/1.json": {"recording": 1}, "test/2.json": {"recording": 1}}, "Keep it in one"),
        ({"train/1.json": {}, "2.json": {}}, "in no split"),
        ({"1.json": {"boxes": None}}, "nothing to learn"),
        ({"1.json": {"boxes": []}}, "has a box"),
        ({"1.json": {"depth_scale": None}}, r"shared\.json, which is outside"),
        ({"1.json": {"depth": None, "colour": None}}, "has no frames"),
    ],
)
def test_a_folder_that_cannot_be_trained_on_honestly_is_refused(tmp_path, frames, message):
    write_json(tmp_path / "shared.json", SHARED)
    for name, keys in frames.items():
        write_wall(tmp_path / "frames" / name, **keys)
    with pytest.raises(InputError, match=message):
        Rgbd(tmp_path / "frames").survey()
