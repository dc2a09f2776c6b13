import json
import re
from base64 import b64decode
from pathlib import Path

import laspy
import numpy as np
import pytest

from pointflow.data import preview
from pointflow.errors import InputError
from pointflow.stages.view import view
from tests.browser import drag, opened, pixels
from tests.rgbd import write_wall

FAR = [770_000, 6_277_000, 0]
BOX = {"label": "</script>", "centre": [770_000.5, 6_277_000, 0], "size": [1, 2, 2], "yaw": 0}


@pytest.fixture(autouse=True)
def no_display(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("DISPLAY", raising=False)


def write_scan(count=1001):
    """A line of points a millimetre apart, far from the origin."""
    scan = laspy.create(point_format=7, file_version="1.4")
    scan.header.offsets, scan.header.scales = FAR, [0.001] * 3
    scan.x, scan.y, scan.z = (FAR + np.arange(count)[:, None] * [0.001, 0.001, 0]).T
    scan.classification = np.where(np.arange(count) < count // 4, 2, 6)
    scan.intensity = np.arange(count) % 2**16
    scan.write("scan.las")
    return Path("scan.las")


def shown(page="scan.las.html"):
    """The points, the boxes, and each colouring's legend."""
    found = re.search(r"new Viewer\((.*)\), colourings = (.*);", Path(page).read_text())
    cloud, colourings = map(json.loads, found.groups())
    legends = {name: [text for text, _ in legend] for name, _, legend in colourings}
    return floats(cloud["xyz"]), cloud["panels"][0]["outlines"], legends


def floats(packed):
    return np.frombuffer(b64decode(packed["data"]), "<f4").reshape(-1, 3)


def test_a_far_scan_keeps_its_millimetres_and_its_boxes_their_place():
    Path("boxes.json").write_text(json.dumps({"boxes": [BOX | {"confidence": 0.5}]}))
    view(write_scan(), None, Path("boxes.json"), None)
    xyz, [box], legends = shown()
    metre = xyz[-1, 1] - xyz[0, 1]
    assert np.diff(xyz[:, 1]) / metre == pytest.approx(0.001, rel=1e-3)
    corners = (floats(box["ends"]) - xyz[0]) / metre
    assert [*corners.min(axis=0), *corners.max(axis=0)] == pytest.approx(
        [0, -1, -1, 1, 1, 1], abs=1e-5
    )
    assert box["text"] == "</script> 0.50"
    assert list(legends) == ["classification", "intensity", "x", "y"]  # those that vary
    assert legends["classification"] == ["2 (25.0%)", "6 (75.0%)"]
    assert legends["intensity"] == ["10", "206", "402", "598", "794", "990"]


def test_any_attribute_can_be_chosen_and_a_wrong_one_is_named():
    view(write_scan(), "Intensity", None, None)
    assert next(iter(shown()[2])) == "intensity"
    with pytest.raises(InputError, match=r"no `intensty` to colour by\. Did you mean `intensity`"):
        view(Path("scan.las"), "intensty", None, None)


def test_only_its_own_pages_are_overwritten():
    scan = write_scan()
    for _ in range(2):
        view(scan, None, None, None)
    Path("scan.las.html").write_text("mine")
    for html in (None, scan, Path()):
        with pytest.raises(InputError, match="`view` did not write it"):
            view(scan, None, None, html)
    assert Path("scan.las.html").read_text() == "mine"


def test_a_huge_file_is_thinned_from_end_to_end(monkeypatch):
    monkeypatch.setattr(preview, "RUN", 100)
    monkeypatch.setattr(preview, "MOST_DECODED", 5000)
    cloud, total, _ = preview.preview(write_scan(20_000), None, 1000, lambda *_: None)
    rows = cloud.attributes["intensity"]
    assert total == 20_000 and 900 < len(rows) < 1100
    assert set(rows // 100) == set(range(0, 200, 4))


def test_a_mesh_is_shown_by_its_faces_without_those_that_are_not_finite(capsys):
    Path("a.off").write_text("OFF\n4 2 0\nnan 0 0\n0 0 0\n1 0 0\n0 1 1\n3 0 1 2\n3 1 2 3\n")
    view(Path("a.off"), None, None, None)
    xyz = shown("a.off.html")[0]
    assert len(xyz) > 1000 and np.allclose(xyz[:, 1], xyz[:, 2])
    assert "leaving out 1 that are not finite" in capsys.readouterr().out


def test_a_frame_is_shown_in_its_own_colours(real_data):
    view(real_data / "sunrgbd/SUNRGBD/kv1/b3dodata/img_0063", None, None, Path("frame.html"))
    assert list(shown("frame.html")[2]) == ["colour", "z", "depth", "x", "y"]


def test_a_users_frame_shows_its_boxes_where_a_file_of_them_would(tmp_path):
    frame, pages = write_wall(tmp_path / "wall.json"), [Path("own.html"), Path("given.html")]
    view(frame, None, None, pages[0])
    view(frame, None, frame, pages[1])
    [own], [given] = (shown(page)[1] for page in pages)
    assert own["text"] == "crate"
    assert floats(own["ends"]) == pytest.approx(floats(given["ends"]), abs=1e-5)


@pytest.mark.slow
def test_the_page_turns_and_changes_colour(tmp_path):
    Path("boxes.json").write_text(json.dumps({"boxes": [BOX]}))
    view(write_scan(), None, Path("boxes.json"), None)
    with opened(tmp_path / "scan.las.html") as page:
        seen = [pixels(canvas := page.locator("canvas"))]
        page.select_option("select", "intensity")
        seen.append(pixels(canvas))
        drag(canvas)
        assert len({*seen, pixels(canvas)}) == 3 and "990" in page.inner_text(".legend")


def test_odd_colours_and_large_labels_do_not_stop_a_look():
    np.savez("a.npz", xyz=np.eye(3), colour=2 * np.eye(3) - 1, label=[1.0, 2_000_001, 2_000_002])
    view(Path("a.npz"), None, None, None)
    legends = shown("a.npz.html")[2]
    assert legends["label"][1:] == ["2000001 (33.3%)", "2000002 (33.3%)"] and "colour" in legends
