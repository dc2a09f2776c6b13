import colorsys

import numpy as np
import pytest
from scipy.stats import ks_2samp

from pointflow.config.datasets import GeneratedSettings
from pointflow.data.datasets.sunrgbd import SunRgbd, read_frame
from pointflow.data.demo.frames import write_frames
from pointflow.data.demo.rendering import CLASSES, random_view
from pointflow.data.frames.frame import Frame
from tests.data.frames.geometry import inside

SETTINGS = GeneratedSettings(format="sunrgbd", train=3, test=1, width=64, seed=5)


@pytest.fixture(scope="module")
def views():
    return [random_view(np.random.default_rng(seed), 128) for seed in range(150)]


def objects(views, name):
    for view in views:
        for index in np.flatnonzero(view.labels == CLASSES.index(name)):
            yield view, index


def test_each_box_holds_its_objects_pixels_and_nothing_else(views):
    for view in views[:40]:
        assert view.colour.shape == (96, 128, 3) and 2 <= len(view.boxes) <= 4
        assert 0.005 < (view.depth == 0).mean() < 0.2
        rows, columns = np.nonzero(view.depth)
        xyz = view.camera.lift(columns, rows, view.depth[rows, columns])
        for index, box in enumerate(view.boxes):
            own = view.instances[rows, columns] == index
            assert own.sum() > 50 and inside(xyz[own], box, margin=0.06).all()
            assert not inside(xyz[~own], box, margin=-0.05).any()


def test_a_box_faces_away_from_its_beds_headboard(views):
    behind = []
    for view, index in objects(views, "bed"):
        rows, columns = np.nonzero((view.instances == index) & (view.depth > 0))
        box, xyz = view.boxes[index], view.camera.lift(columns, rows, view.depth[rows, columns])
        x, y, _ = xyz[xyz[:, 2].argmax()] - box[:3]
        behind.append(x * np.cos(box[6]) + y * np.sin(box[6]) < -0.3 * box[3])
    assert np.mean(behind) > 0.9


def test_tables_and_desks_differ_only_in_colour(views):
    boxes, hues = [], []
    for name in ("table", "desk"):
        found = list(objects(views, name))
        boxes.append(np.array([view.boxes[index] for view, index in found]))
        means = [view.colour[view.instances == index].mean(axis=0) for view, index in found]
        hues.append([(colorsys.rgb_to_hsv(*mean)[0] + 0.1) % 1 for mean in means])
    assert ks_2samp(*boxes).pvalue.min() > 0.01
    assert max(hues[0]) + 0.3 < min(hues[1])


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_the_reader_gives_back_what_was_rendered(tmp_path, version):
    assert write_frames(tmp_path, SETTINGS) == 4
    dataset = SunRgbd(tmp_path, boxes=version)
    survey = dataset.survey()
    assert [source.split for source in survey.sources] == ["test", "train", "train", "train"]
    assert "size_templates" not in survey.facts
    [row] = dataset.rows(survey.sources[0])
    frame, view = Frame.from_row(row), random_view(np.random.default_rng([5, 0, 0]), 64)
    np.testing.assert_array_equal(frame.depth, view.depth)
    np.testing.assert_allclose(frame.boxes, view.boxes, atol=1e-6)
    assert [survey.classes[each] for each in frame.labels] == [CLASSES[i] for i in view.labels]
    assert abs(frame.colour.astype(int) - view.colour).mean() < 6
    expected = view.camera.lift(*np.indices((48, 64))[::-1], view.depth).reshape(-1, 3)
    for each in (frame, read_frame(survey.sources[0].path)):
        np.testing.assert_allclose(each.points(np.arange(48 * 64)), expected, atol=1e-4)


def test_the_files_do_not_depend_on_the_clock(tmp_path, monkeypatch):
    written = []
    for name in ("Monday", "Tuesday"):
        monkeypatch.setattr("time.asctime", lambda name=name: name)
        write_frames(tmp_path / name, SETTINGS)
        written.append([file.read_bytes() for file in sorted((tmp_path / name).rglob("*.*"))])
    assert written[0] == written[1]
