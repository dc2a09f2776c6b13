import json
import pickle
import shutil
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from scipy.io import loadmat, savemat

from pointflow.data.datasets.sunrgbd import SunRgbd, read_frame
from pointflow.data.datasets.sunrgbd.official import frame_name, place_of
from pointflow.data.frames.frame import Frame
from pointflow.errors import InputError
from tests.data.frames.geometry import corners, inside

V1, V2 = "SUNRGBDtoolbox/Metadata/SUNRGBDMeta.mat", "SUNRGBDMeta3DBB_v2.mat"
SPLIT = "SUNRGBDtoolbox/traintestSUNRGBD/allsplit.mat"
# Two folders share a name, as some real ones do. They hold two boxes, one and none.
NAMES = ["kv2/kinect2data/a", "xtion/sun3ddata/home/scan/b", "xtion/sun3ddata/hotel/scan/b"]
OBJECTS = [["bed", "dresser_mirror"], ["chair"], []]
# Frame 1 of the real data: its camera, its bed, and its reading at row 0 and column 0.
K = [[529.5, 0, 365], [0, 529.5, 265], [0, 0, 1]]
TILT = [[0.97959, 0.012593, -0.20061], [0.012593, 0.99223, 0.12377], [0.20061, -0.12377, 0.97182]]
BED = {
    "coeffs": [0.943792, -1.151035, 0.984807],
    "centroid": [1.047307, 4.168696, -0.246859],
    "orientation": [-0.124529, -0.992216, 0],
}
STORED = np.array([[10056, 1, 0], [8, 64000, 64008]], np.uint16)


def structs(entries, order=sorted):
    if not entries:
        return np.zeros((0, 0))
    fields = list(order(entries[0]))
    records = [tuple(entry[field] for field in fields) for entry in entries]
    return np.array(records, [(field, object) for field in fields])[None]


def write_metadata(file, order=sorted, names=NAMES, **changes):
    frames = [
        {
            "groundtruth3DBB": structs(
                [BED | changes | {"classname": each} for each in kinds], order
            ),
            "K": K,
            "Rtilt": TILT,
            "rgbpath": f"/n/fs/sun3d/data/SUNRGBD/{name}//image/img.jpg",
            "depthpath": f"/n/fs/sun3d/data/SUNRGBD/{name}//depth/img_abs.png",
        }
        for name, kinds in zip(names, OBJECTS, strict=False)
    ]
    savemat(file, {"SUNRGBDMeta": structs(frames, order)})


@pytest.fixture
def raw(tmp_path):
    root = tmp_path / "raw" / "OFFICIAL_SUNRGBD"
    for number, name in enumerate(NAMES):
        for part in ("image", "depth"):
            (root / "SUNRGBD" / name / part).mkdir(parents=True)
        Image.new("L", (3, 2), 50 * number).save(root / "SUNRGBD" / name / "image/img.jpg")
        Image.fromarray(STORED).save(root / "SUNRGBD" / name / "depth/img_abs.png")
    for file in (V1, SPLIT):
        (root / file).parent.mkdir(parents=True)
    write_metadata(root / V1)
    write_metadata(root / V2, reversed, centroid=[1.0, 4.0, 0.0])
    paths = np.array([f"/data/SUNRGBD/x/SUNRGBD/{name}/" for name in NAMES], object)
    savemat(root / SPLIT, {"alltest": paths[:1], "alltrain": paths[1:]})
    return root


def test_the_metadata_gives_the_worked_example(raw, ingest_rows):
    (raw.parent / "sunrgbd_trainval/calib").mkdir(parents=True)
    done = ingest_rows("sunrgbd", raw.parent)
    assert [(row["split"], row["group"], row["labels"].tolist()) for row in done.rows.values()] == [
        ("test", NAMES[0], [0]),
        ("train", "xtion/sun3ddata/home", [3]),
        ("train", "xtion/sun3ddata/hotel", []),
    ]
    frame = Frame.from_row(done.rows[NAMES[0]])
    np.testing.assert_array_equal(frame.depth, np.float32([[1.257, 8, 0], [0.001, 8, 8]]))
    np.testing.assert_allclose(frame.points(np.array([0])), [[-0.9564, 1.3139, 0.2801]], atol=1e-4)
    np.testing.assert_allclose(frame.boxes[0, 3:], [2.3021, 1.8876, 1.9696, -1.6956], atol=1e-4)
    np.testing.assert_allclose(frame.boxes[0, :3], BED["centroid"], atol=1e-6)
    assert frame.colour.shape == (2, 3, 3) and len(done.manifest.facts["size_templates"]) == 10


def test_v2_is_read_by_its_fields_names_wherever_it_was_put(raw, ingest_rows):
    (raw / V2).rename(raw / "SUNRGBDtoolbox/Metadata" / V2)
    done = ingest_rows("sunrgbd", raw, boxes="v2")
    assert done.rows[NAMES[1]]["boxes"][0, :4].tolist() == pytest.approx([1, 4, 0, 2.30207])
    assert done.manifest.facts["annotations"] == "v2 boxes, official layout"


def test_archives_unpacked_into_folders_of_their_own_names_read_the_same(raw, ingest_rows):
    clean = ingest_rows("sunrgbd", raw).manifest
    for name in ("SUNRGBD", "SUNRGBDtoolbox"):
        inner = (raw / name).rename(raw / "inner")
        (raw / name).mkdir()
        inner.rename(raw / name / name)
    assert ingest_rows("sunrgbd", raw).manifest == clean


def test_a_worker_needs_only_its_own_sources(raw):
    dataset = SunRgbd(raw)
    source = dataset.survey().sources[1]
    shutil.rmtree(raw / "SUNRGBDtoolbox")
    sent = pickle.dumps((dataset, source))
    assert NAMES[0].encode() not in sent
    dataset, source = pickle.loads(sent)
    assert dataset.rows(source)[0]["labels"].tolist() == [3]


def test_a_box_with_an_empty_field_is_counted(raw, ingest_rows):
    write_metadata(raw / V1, orientation=np.zeros((0, 0)))
    assert "missing or infinite number: 2" in ingest_rows("sunrgbd", raw).said


def test_missing_frames_are_named_and_skipped_only_on_request(raw, ingest_rows):
    shutil.rmtree(raw / "SUNRGBD" / NAMES[1])
    with pytest.raises(InputError, match=rf"1 of 3 \({NAMES[1]}\).*skip_missing"):
        ingest_rows("sunrgbd", raw)
    done = ingest_rows("sunrgbd", raw, skip_missing=True)
    assert len(done.rows) == 2 and "1 of its frames missing" in done.manifest.facts["annotations"]


@pytest.mark.parametrize(
    ("file", "spoil", "message"),
    [
        (V1, lambda file: file.unlink(), "SUNRGBDMeta.mat. Download and unpack SUNRGBDtoolbox"),
        (SPLIT, lambda file: file.unlink(), "allsplit.mat. Download"),
        (V1, lambda file: file.write_bytes(file.read_bytes()[:900]), "Meta.mat cannot be read"),
        (V1, lambda file: savemat(file, {"other": 1}), "it has no 'SUNRGBDMeta'"),
        (V1, lambda file: write_metadata(file, names=NAMES[:1]), f"says nothing of {NAMES[1]}"),
        (V1, lambda file: write_metadata(file, names=["../a"]), "frame 1, .* leads out"),
        ("**/a/depth/*", Image.new("I;16", (4, 2)).save, "is 4 x 2 pixels, but .* is 3 x 2"),
        ("**/a/depth/*", Image.new("L", (3, 2)).save, "not a 16-bit grey image"),
    ],
)
def test_a_missing_or_damaged_file_is_explained(raw, ingest_rows, file, spoil, message):
    spoil(*raw.glob(file))
    with pytest.raises(InputError, match=message):
        ingest_rows("sunrgbd", raw)


def test_a_wrong_folder_is_explained(raw, ingest_rows):
    with pytest.raises(InputError, match="not in a layout of SUN RGB-D"):
        ingest_rows("sunrgbd", raw / "SUNRGBD")
    with pytest.raises(InputError, match=r"extrinsics holds no \.txt file"):
        read_frame(raw / "SUNRGBD" / NAMES[0])


def test_the_real_splits_paths_become_distinct_names_in_small_groups(real_data):
    lists = loadmat(real_data / "sunrgbd" / SPLIT, squeeze_me=True)
    train, test = ({frame_name(path) for path in lists[key]} for key in ("alltrain", "alltest"))
    assert (len(train), len(test), len(train | test)) == (5285, 5050, 10335)
    sensors = Counter(name.split("/")[0] for name in train)
    assert sensors == {"kv2": 1924, "kv1": 1073, "xtion": 1701, "realsense": 587}
    groups = Counter(map(place_of, train))
    assert not train & set(groups)
    assert max(groups.values()) < 0.05 * len(train)
    together = [
        "kv2/align_kv2/2014-12-18_15-52-30_2605",
        "xtion/xtion_align_data/2014_12_18_15_52_30",
    ]
    assert place_of(together[0]) == place_of(together[1])


def test_the_real_raw_frame_has_its_boxes_on_its_objects(real_data, tmp_path, ingest_rows):
    real, name = real_data / "sunrgbd", "kv1/b3dodata/img_0063"
    (folder := tmp_path / "raw/SUNRGBD" / name).joinpath("annotation3Dfinal").mkdir(parents=True)
    for entry in (real / "SUNRGBD" / name).iterdir():
        (folder / entry.name).symlink_to(entry)
    annotations = real / "img_0063_annotations"
    (folder / "annotation3Dfinal/index.json").symlink_to(annotations / "annotation3D.json")
    (tmp_path / "raw/SUNRGBDtoolbox").symlink_to(real / "SUNRGBDtoolbox")
    done = ingest_rows("sunrgbd", tmp_path / "raw", skip_missing=True)
    frame = Frame.from_row(done.rows[name])
    assert frame.labels.tolist() == [8, 8, 3] and "10,334 of 10,335" in done.said

    pixels = np.flatnonzero(frame.depth)
    xyz, seen = frame.points(pixels), np.c_[pixels % 561, pixels // 561]
    drawn = json.loads((annotations / "annotation2D3D.json").read_text())["frames"][0]["polygon"]
    for box, outline in zip(frame.boxes, drawn, strict=False):
        low, high = np.sort([outline["x"], outline["y"]]).T[[0, -1]]
        held = seen[inside(xyz, box)]
        assert len(held) > 10_000 and ((held > low - 5) & (held < high + 5)).all(1).mean() > 0.85
        assert box[2] - box[5] / 2 == pytest.approx(np.percentile(xyz[:, 2], 1), abs=0.05)
    columns, rows, _ = frame.camera.project(corners(frame.boxes[0]))
    assert [columns.min(), columns.max(), rows.max()] == pytest.approx([207, 464, 404], abs=10)
    # The shelves open towards the camera, and the chair faces left.
    assert (np.sin(frame.boxes[:2, 6]) < -0.9).all() and np.cos(frame.boxes[2, 6]) < -0.9
    assert (frame.boxes[:2, 3] < frame.boxes[:2, 4] / 2).all()
