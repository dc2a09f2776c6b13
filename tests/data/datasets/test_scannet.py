import json
import shutil
import struct
from collections import Counter

import pytest

from pointflow.data.datasets.scannet import ScanNet
from pointflow.errors import InputError

LABEL_MAP = "scannetv2-labels.combined.tsv"
OBJECTS = {"couch": [70, 5], "mini fridge": [912], "books": [33], "no such thing": [41]}
SEGMENTS, IDS = [5, 912, 70, 33, 41, 8], [6, 24, 6, 23, 0, 50]
LABELS = [5, 14, 5, -1, -1, -1]
SCANS = {"train": "scene0001_00", "val": "scene0000_00", "test": "scene0707_00"}


def mesh(ids=None):
    """Two level triangles, whose colours are 10, 20, 30 unless they show the labels."""
    properties = [f"float {axis}" for axis in "xyz"]
    properties += [f"uchar {name}" for name in ("red", "green", "blue", "alpha")]
    properties += ["ushort label"] if ids else []
    header = ["ply", "format binary_little_endian 1.0", "element vertex 6"]
    header += [f"property {each}" for each in properties]
    header += ["element face 2", "property list uchar int vertex_indices", "end_header\n"]
    data = "\n".join(header).encode()
    for vertex, (x, y) in enumerate([(0, 0), (1, 0), (0, 1), (2, 0), (3, 0), (2, 1)]):
        data += struct.pack("<3f", x, y, 0)
        data += struct.pack("<4BH", *[ids[vertex]] * 5) if ids else bytes([10, 20, 30, 255])
    return data + struct.pack("<B3iB3i", 3, 0, 1, 2, 3, 3, 4, 5)


def write_scan(root, name, labelled=True):
    folder = root / ("scans" if labelled else "scans_test") / name
    folder.mkdir(parents=True)
    (folder / f"{name}_vh_clean_2.ply").write_bytes(mesh())
    if labelled:
        groups = [{"label": label, "segments": members} for label, members in OBJECTS.items()]
        (folder / f"{name}_vh_clean_2.labels.ply").write_bytes(mesh(IDS))
        (folder / f"{name}.aggregation.json").write_text(json.dumps({"segGroups": groups * 2}))
        segments = json.dumps({"segIndices": SEGMENTS})
        (folder / f"{name}_vh_clean_2.0.010000.segs.json").write_text(segments)


@pytest.fixture
def raw(tmp_path):
    return write_scannet(tmp_path / "raw")


def write_scannet(root):
    for split, name in SCANS.items():
        write_scan(root, name, labelled=split != "test")
        (root / f"scannetv2_{split}.txt").write_text(f"{name}\n")
    rows = ["raw_category\tnyu40id", "couch\t6", "mini fridge\t24", "books\t23"]
    (root / LABEL_MAP).write_text("\n".join(rows))
    return root


def test_the_official_splits_get_their_roles(raw, ingest_scans):
    write_scan(raw, "scene0002_00")
    done = ingest_scans("scannet", raw, features=["colour", "normal"])
    assert {name: (*set(scan.split), scan.label.tolist()) for name, scan in done.scans.items()} == {
        "scene0001_00": ("train", LABELS),
        "scene0000_00": ("test", LABELS),
        "scene0707_00": ("unlabelled", [-1] * 6),
    }
    assert done.manifest.facts["codes"] == [*range(1, 13), 14, 16, 24, 28, 33, 34, 36, 39]
    scan = done.scans["scene0001_00"]
    assert scan.colour.tolist() == [[10, 20, 30]] * 6 and scan.normal.tolist() == [[0, 0, 1]] * 6
    assert "outside NYU40: 2" in done.said and "in no list, such as scene0002_00" in done.said


def test_segments_give_the_same_labels_without_the_labels_mesh(raw, ingest_scans):
    for file in raw.glob("scans/*/*.labels.ply"):
        file.unlink()
    shutil.rmtree(raw / "scans_test")
    done = ingest_scans("scannet", raw)
    assert [scan.label.tolist() for scan in done.scans.values()] == [LABELS] * 2
    assert "used once: 8" in done.said and "`no such thing`" in done.said


@pytest.mark.parametrize(
    ("pattern", "content", "message"),
    [
        ("scannetv2_val.txt", None, "has no scannetv2_val.txt. Copy it from Tasks/Benchmark"),
        ("scannetv2_val.txt", "scene0001_00", "scene0001_00 is in .* another list"),
        (LABEL_MAP, None, "--label_map"),
        (LABEL_MAP, "raw_category\tnyu40id", "it has no rows"),
        (LABEL_MAP, "id,name\n1,wall", "it has no 'raw_category'"),
        ("scans/*1_00/*_2.ply", None, "scene0001_00_vh_clean_2.ply is missing"),
        ("scans/*1_00/*.segs.json", '{"segIndices": [5]}', "labels 1 vertices, but .* has 6"),
        ("scans/*1_00/*.aggregation.json", '{"segGr', "aggregation.json is not as ScanNet"),
    ],
)
def test_a_missing_or_damaged_file_is_explained(raw, ingest_scans, pattern, content, message):
    [file] = raw.glob(pattern)
    file.write_text(content) if content else file.unlink()
    with pytest.raises(InputError, match=message):
        ingest_scans("scannet", raw, labels="segments")


def test_the_real_lists_and_label_map_are_understood(real_data, tmp_path):
    for file in real_data.glob("scannet/*"):
        shutil.copyfile(file, tmp_path / file.name)
        for name in file.read_text().split() if file.suffix == ".txt" else ():
            write_scan(tmp_path, name, labelled="test" not in file.name)
    dataset = ScanNet(tmp_path, labels="segments")
    sources = dataset.survey().sources
    counts = Counter(each.split for each in sources)
    assert counts == {"train": 1201, "test": 312, "unlabelled": 100}
    assert dataset.read(sources[0], [])[1].tolist() == LABELS
