"""Files that are read block by block, and datasets that are sampled."""

import laspy
import numpy as np
import pytest

from pointflow.data.datasets import scan_folders, scan_sampling
from pointflow.data.datasets.scan_folders import ScanFolders
from pointflow.errors import InputError

CLASSES = {"ground": 2, "building": 6, "water": 9}


def write_tile(path, points=20_000, seed=0, pond=False, **fields):
    """100 m of level ground, in random order, with roofs 5 m up. A pond has 3 m by 3."""
    random = np.random.default_rng(seed)
    x, y = random.uniform(0, 100, (2, points))
    codes = np.where((x % 25 < 8) & (y % 25 < 8), 6, 2)
    codes[pond & (abs(x - 90) < 1.5) & (abs(y - 40) < 1.5)] = 9
    las = laspy.create(point_format=7)
    las.header.offsets = [500_000, 6_000_000, 0]
    las.x, las.y, las.z = x + 500_000 + 100 * seed, y + 6_000_000, 5.0 * (codes == 6)
    for name, values in (
        {"classification": codes, "intensity": 1 + x.astype(int)} | fields
    ).items():
        if name not in las.point_format.dimension_names:
            las.add_extra_dim(laspy.ExtraBytesParams(name, "u1"))
        las[name] = values
    path.parent.mkdir(parents=True, exist_ok=True)
    las.write(path)
    return laspy.read(path)


def joined(scans, key):
    return np.concatenate([getattr(scan, key) for scan in scans])


def test_blocks_hold_each_point_once_with_its_label_and_height(tmp_path, ingest_scans, monkeypatch):
    monkeypatch.setattr(scan_folders, "BLOCK_POINTS", 6000)
    las = write_tile(tmp_path / "site/a.laz")
    done = ingest_scans("scans", "site")
    assert len(done.scans) >= 4 and {scan.group for scan in done.scans.values()} == {"a.laz"}
    assert all(len(scan.xyz) < 7000 and len(set(scan.split)) == 2 for scan in done.scans.values())
    xyz, label, height = (joined(done.scans.values(), key) for key in ("xyz", "label", "height"))
    order, expected = np.lexsort(xyz.round(2).T), np.lexsort(las.xyz.round(2).T)
    np.testing.assert_allclose(xyz[order], las.xyz[expected], rtol=0, atol=1e-4)
    assert (label[order] == (np.array(las.classification) == 6)[expected]).all()
    np.testing.assert_allclose(height, 5 * label, atol=0.05)


@pytest.mark.parametrize("settings", [{}, {"most_points": 15_000}], ids=["block", "sampled area"])
def test_a_part_that_is_all_roof_finds_the_ground_around_it(
    tmp_path, ingest_scans, monkeypatch, settings
):
    monkeypatch.setattr(scan_folders, "BLOCK_POINTS", 50_000 if settings else 1000)
    monkeypatch.setattr("pointflow.data.scans.blocks._SIDE_SHARE", 10)  # as for a full block
    monkeypatch.setattr(scan_sampling, "_AREA_POINTS", (1000, 1000))
    las = write_tile(tmp_path / "site/a.las")
    roof = (abs(las.xyz[:, :2] - [500_050, 6_000_050]) < 24).all(axis=1)
    las.z, las.classification = 5.0 * roof, np.where(roof, 6, 2)
    las.write(tmp_path / "site/a.las")
    scans = ingest_scans("scans", "site", **settings).scans.values()
    assert any(scan.label.all() for scan in scans)
    np.testing.assert_allclose(joined(scans, "height"), 5 * joined(scans, "label"), atol=0.05)


def test_one_field_labels_all_of_a_file_though_a_run_of_it_is_blank(tmp_path):
    codes = np.arange(2**20 + 10) // 2**20 * 2
    write_tile(tmp_path / "a.las", len(codes), classification=codes, label=0 * codes)
    assert ScanFolders(tmp_path, features=[]).survey().classes == ["ground"]


@pytest.mark.parametrize("area", [1000, 50_000], ids=["areas", "whole files"])
def test_a_sample_has_the_rare_class_in_each_split(tmp_path, ingest_scans, monkeypatch, area):
    monkeypatch.setattr(scan_sampling, "_AREA_POINTS", (area, area))
    files = {
        name: write_tile(tmp_path / "site" / name, 10_000, seed, pond=seed in (7, 21))
        for seed in range(24)
        for name in [f"{'train' if seed < 16 else 'test'}/{seed}.las"]
    }
    most = 15_000 if area == 1000 else 60_000
    settings = {"classes": CLASSES, "features": ["intensity"], "most_points": most}
    done = ingest_scans("scans", "site", **settings)
    for split, share in (("train", 2 / 3), ("test", 1 / 3)):
        scans = [scan for name, scan in done.scans.items() if name.startswith(split)]
        assert set(joined(scans, "split")) == {split} and set(joined(scans, "label")) == {0, 1, 2}
        assert 0.8 * share * most < len(joined(scans, "label")) <= share * most
    for name, scan in done.scans.items():  # An area is whole, and not thinned.
        xyz = files[name.partition("#")[0]].xyz
        low, high = scan.xyz.min(axis=0) - 1e-3, scan.xyz.max(axis=0) + 1e-3
        assert ((xyz > low) & (xyz < high))[:, :2].all(axis=1).sum() == len(scan.xyz)
    assert f"Sampled {len(joined(done.scans.values(), 'xyz')):,} points" in done.said
    assert ingest_scans("scans", "site", **settings).manifest.files == done.manifest.files
    stored = sum(file.stat().st_size for file in tmp_path.glob("data/shards/d/*.arrow"))
    estimate = ScanFolders(tmp_path / "site", **settings).survey().shard_bytes
    assert estimate == pytest.approx(stored, rel=0.25)  # Such small tiles have much overhead.


def test_other_codes_are_ignored_only_on_request_and_then_counted(tmp_path, ingest_scans):
    ponds = (write_tile(tmp_path / "site/a.las", pond=True).classification == 9).sum()
    classes = {"ground": 2, "building": 6}
    with pytest.raises(InputError, match="in no class: 9"):
        ingest_scans("scans", "site", classes=classes)
    done = ingest_scans("scans", "site", classes=classes, ignore="others")
    assert (done.scans["a.las"].label == -1).sum() == ponds > 0
    assert f"code 9, which is in no class: {ponds}," in done.said
    with pytest.raises(InputError, match="needs `classes`"):
        ingest_scans("scans", "site", ignore="others")


def write_sequence(folder, sweeps, labelled=True):
    random = np.random.default_rng(list(folder.name.encode()))
    for part in ("velodyne", "labels"):
        (folder / part).mkdir(parents=True)
    (folder / "times.txt").write_text("0.0\n0.1\n")
    for number in range(sweeps):
        random.uniform(0, 9, (600, 4)).astype("<f4").tofile(folder / f"velodyne/{number:06}.bin")
        if labelled:
            codes = np.resize([0, 1, 40, 10 + (3 << 16), 252, 40], 600).astype("<u4")
            codes.tofile(folder / f"labels/{number:06}.label")


def test_kitti_sequences_stay_on_one_side(tmp_path, ingest_scans):
    for name in ("00", "01", "02"):
        write_sequence(tmp_path / "kitti/sequences" / name, 5, labelled=name != "02")
    done = ingest_scans("scans", "kitti")
    assert done.manifest.facts["codes"] == [1, 10, 40, 252] and len(done.scans) == 10
    sides = {(scan.group, split) for scan in done.scans.values() for split in scan.split}
    assert sorted(split for _, split in sides) == ["test", "train"]
    assert "Skipped 5 of sequences with no labels" in done.said
    alone = ingest_scans("scans", "kitti/sequences/00").scans.values()
    assert [scan.split[0] for scan in alone] == ["train"] * 4 + ["test"]
