import json
import shutil

import numpy as np
import pytest

from pointflow.errors import InputError

# By name: its NYU40 id, and its lowest and highest corner once the scan is aligned.
OBJECTS = {
    "wall": (1, [-3, 2.9, 0], [3, 3, 2.5]),
    "couch": (6, [-2, 0, 0], [0, 1, 0.8]),
    "office chair": (5, [1, 1, 0], [1.5, 1.75, 1]),
    "books": (23, [2, 2, 0], [2.2, 2.2, 0.3]),
    "chair": (5, [0.9, 0.9, 0], [1.6, 2, 1.1]),  # round the other chair
}
BOXES = [
    [-1, 0.5, 0.4, 2, 1, 0.8, 0],
    [1.25, 1.375, 0.5, 0.5, 0.75, 1, 0],
    [1.25, 1.45, 0.55, 0.7, 1.1, 1.1, 0],
]
LABELS, ROWS = [3, 2, 2], [-1, 0, 1, -1, 2]
ALIGNMENT = "0 -1 0 10 1 0 0 -20 0 0 1 0.5 0 0 0 1"  # x = 10 - y', y = x' - 20, z = z' + 0.5
EACH = 120  # points on an object
SCAN = "scene0000_00"


def aligned_points(seed):
    shares = np.random.default_rng(seed).random((len(OBJECTS), EACH, 3))
    shares[:, 0], shares[:, 1] = 0, 1
    low, high = np.array([corners for _, *corners in OBJECTS.values()]).swapaxes(0, 1)[:, :, None]
    return (low + shares * (high - low)).reshape(-1, 3)


def write_scannet_boxes(root, train=2, test=1):
    """A tiny dataset for `format: scannet_boxes`: 600 points and three boxes in each scan."""
    names = [f"scene{number:04}_00" for number in range(train + test)]
    for seed, name in enumerate(names):
        folder = root / "scans" / name
        folder.mkdir(parents=True)
        x, y, z = aligned_points(seed).T
        owners = np.arange(len(OBJECTS)).repeat(EACH)
        vertices = np.zeros(len(x), [("xyz", "<f4", 3), ("rgba", "u1", 4)])
        vertices["xyz"] = np.c_[y + 20, 10 - x, z - 0.5]
        vertices["rgba"] = owners[:, None] + [10, 20, 30, 200]
        header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(x)}"]
        header += [f"property float {axis}" for axis in "xyz"]
        header += [f"property uchar {part}" for part in ("red", "green", "blue", "alpha")]
        mesh = "\n".join([*header, "end_header\n"]).encode() + vertices.tobytes()
        (folder / f"{name}_vh_clean_2.ply").write_bytes(mesh)
        segments = {"segIndices": (10 * owners + np.arange(len(x)) % 2).tolist()}
        (folder / f"{name}_vh_clean_2.0.010000.segs.json").write_text(json.dumps(segments))
        groups = [
            {"objectId": number, "label": label, "segments": [10 * number, 10 * number + 1]}
            for number, label in enumerate(OBJECTS)
        ]
        (folder / f"{name}.aggregation.json").write_text(json.dumps({"segGroups": groups}))
        (folder / f"{name}.txt").write_text(f"axisAlignment = {ALIGNMENT}\nsceneType = Office\n")
    (root / "scannetv2_train.txt").write_text("\n".join(names[:train]))
    (root / "scannetv2_val.txt").write_text("\n".join(names[train:]))
    rows = ["raw_category\tnyu40id", *(f"{name}\t{each[0]}" for name, each in OBJECTS.items())]
    (root / "scannetv2-labels.combined.tsv").write_text("\n".join(rows))
    return root


@pytest.fixture
def raw(tmp_path):
    return write_scannet_boxes(tmp_path / "raw")


@pytest.fixture
def arrays(raw):
    """As VoteNet leaves them: the points are a sample, which misses the boxes' corners."""
    (folder := raw / "scannet_train_detection_data").mkdir()
    (raw / "meta_data").mkdir()
    for file in list(raw.glob("*.txt")):
        file.rename(raw / "meta_data" / file.name)
    owners = np.arange(len(OBJECTS)).repeat(EACH)
    ids = np.array([each[0] for each in OBJECTS.values()], np.uint32)
    kept = np.arange(len(owners)) % EACH > 1
    for seed, scan in enumerate(sorted(raw.glob("scans/*"))):
        vertices = np.c_[aligned_points(seed), owners[:, None] + [10, 20, 30]]
        np.save(folder / f"{scan.name}_vert.npy", vertices[kept].astype(np.float32))
        np.save(folder / f"{scan.name}_ins_label.npy", (owners[kept] + 1).astype(np.uint32))
        np.save(folder / f"{scan.name}_sem_label.npy", ids[owners[kept]])
        np.save(folder / f"{scan.name}_bbox.npy", np.c_[np.array(BOXES)[:, :6], [6, 5, 5]])
    shutil.rmtree(raw / "scans")
    return raw


def check_boxes(row):
    np.testing.assert_allclose(row["boxes"], BOXES, atol=1e-5)
    assert row["labels"].tolist() == LABELS
    assert row["instance"].tolist() == [ROWS[red - 10] for red in row["colour"][:, 0]]


def test_boxes_are_the_extents_of_the_aligned_objects(raw, ingest_rows):
    done = ingest_rows("scannet_boxes", raw)
    check_boxes(row := done.rows[SCAN])
    np.testing.assert_allclose(row["xyz"], aligned_points(0), atol=1e-5)
    assert [row[key].dtype for key in ("xyz", "colour", "instance")] == ["f4", "u1", "i2"]
    assert (row["group"], done.rows["scene0002_00"]["split"]) == ("scene0000", "test")
    facts, classes = done.manifest.facts, done.manifest.classes
    assert (facts["rows"], facts["upright_boxes"], len(classes)) == ("clouds", True, 18)
    assert facts["size_templates"][classes.index("toilet")] == [0.5936, 0.5912, 0.7392]
    assert "2 train clouds with 6 boxes, 1 test cloud with 3 boxes" in done.said


def test_points_are_thinned_after_the_boxes_are_measured_and_alike_each_time(raw, ingest_rows):
    first = ingest_rows("scannet_boxes", raw, points=50)
    check_boxes(first.rows[SCAN])
    assert len(np.unique(first.rows[SCAN]["xyz"], axis=0)) == 50
    assert ingest_rows("scannet_boxes", raw, points=50).manifest == first.manifest


def test_votenets_arrays_give_the_same_boxes_and_owners(arrays, ingest_rows):
    np.save(next(arrays.glob("*/scene0001_00_bbox.npy")), np.zeros((0, 7)))
    done = ingest_rows("scannet_boxes", arrays)
    check_boxes(done.rows[SCAN])
    assert done.rows["scene0001_00"]["boxes"].shape == (0, 7)
    assert set(done.rows["scene0001_00"]["instance"]) == {-1}
    assert "Clouds with no box, which are kept: 1." in done.said


def test_repeated_and_empty_objects_get_no_box(raw, ingest_rows):
    file = raw / "scans" / SCAN / f"{SCAN}.aggregation.json"
    groups = json.loads(file.read_text())["segGroups"]
    empty = {"label": "chair", "segments": [999]}
    file.write_text(json.dumps({"segGroups": [empty, *groups, *groups]}))
    done = ingest_rows("scannet_boxes", raw)
    check_boxes(done.rows[SCAN])
    assert "used once: 5" in done.said and "having no vertex: 1" in done.said


def test_a_scan_with_no_alignment_is_reported(raw, ingest_rows):
    (raw / "scans" / SCAN / f"{SCAN}.txt").write_text("sceneType = Office\n")
    done = ingest_rows("scannet_boxes", raw)
    assert done.rows[SCAN]["boxes"][0].tolist() == pytest.approx([20.5, 11, -0.1, 1, 2, 0.8, 0])
    assert f"left as they lie: 1, in {SCAN}" in done.said


@pytest.mark.parametrize(
    ("layout", "suffix", "content", "message"),
    [
        ("raw", ".txt", None, f"{SCAN}.txt is missing"),
        ("raw", ".txt", "axisAlignment = 1 0 0", "is not 16 numbers"),
        ("raw", "*.segs.json", '{"segIndices": [5]}', "labels 1 vertices, but .* has 600"),
        ("arrays", "_bbox.npy", None, "_bbox.npy is missing"),
        ("arrays", "_bbox.npy", np.zeros((2, 6)), r"shape \(2, 6\), not 7 numbers"),
        ("arrays", "_vert.npy", np.array([{}]), "_vert.npy: .* pickled"),
        ("arrays", "_ins_label.npy", np.zeros(3), "labels 3 vertices"),
    ],
)
def test_a_missing_or_damaged_file_is_explained(
    request, ingest_rows, layout, suffix, content, message
):
    root = request.getfixturevalue(layout)
    [file] = root.rglob(SCAN + suffix)
    if isinstance(content, np.ndarray):
        np.save(file, content)
    else:
        file.write_text(content) if content else file.unlink()
    with pytest.raises(InputError, match=message):
        ingest_rows("scannet_boxes", root)


def test_a_folder_in_neither_layout_is_explained(raw, ingest_rows):
    with pytest.raises(InputError, match="holds neither"):
        ingest_rows("scannet_boxes", raw / "scans")
