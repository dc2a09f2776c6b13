"""ScanNet v2's objects as boxes along the axes, from the scans or from VoteNet's arrays."""

import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pointflow.config.box_datasets import ScanNetBoxSettings
from pointflow.data import formats
from pointflow.data.datasets import Dataset, Source, Survey
from pointflow.data.datasets.box_faults import box_fault
from pointflow.data.datasets.scannet_release import (
    NYU40_IDS,
    Release,
    beside,
    check_vertices,
    load,
    note_unlisted,
    object_files,
)
from pointflow.data.formats import npy
from pointflow.data.repairs import Repair
from pointflow.data.shards import Row
from pointflow.errors import InputError

# The benchmark's classes in order, with VoteNet's size for each along x, y and z, in metres.
SIZE_TEMPLATES = {
    "cabinet": [0.7697, 0.8116, 0.9257],
    "bed": [1.8769, 1.8426, 1.1932],
    "chair": [0.6133, 0.6149, 0.7183],
    "sofa": [1.3955, 1.5122, 0.8344],
    "table": [0.9795, 1.0675, 0.6330],
    "door": [0.5317, 0.5956, 1.7500],
    "window": [0.9625, 0.7246, 1.1482],
    "bookshelf": [0.8322, 1.0491, 1.6876],
    "picture": [0.2113, 0.4206, 0.5373],
    "counter": [1.4440, 1.8971, 0.2699],
    "desk": [1.0294, 1.4041, 0.8755],
    "curtain": [1.3766, 0.6552, 1.6813],
    "refrigerator": [0.6651, 0.7111, 1.2989],
    "shower curtain": [0.4200, 0.3791, 1.7514],
    "toilet": [0.5936, 0.5912, 0.7392],
    "sink": [0.5087, 0.5066, 0.3014],
    "bathtub": [1.1512, 1.0546, 0.4971],
    "otherfurniture": [0.4754, 0.4925, 0.5802],
}

_LABELS = {NYU40_IDS[name]: label for label, name in enumerate(SIZE_TEMPLATES)}
_ARRAYS_FOLDER, _VERTICES = "scannet_train_detection_data", "_vert.npy"
_ARRAYS = ("_ins_label.npy", "_sem_label.npy", "_bbox.npy")
_SLACK = 0.001  # metres by which rounding may put a point outside its box


class _Scan(NamedTuple):
    xyz: np.ndarray  # aligned
    colour: np.ndarray
    owners: np.ndarray  # (n,): each point's object, or -1
    corners: np.ndarray  # (K, 2, 3): each object's lowest and highest
    ids: np.ndarray  # (K,), of NYU40


class ScanNetBoxes(Dataset):
    def __init__(self, path: Path, **options: Any) -> None:
        self.path, self.release = path, Release(path)
        self.settings = ScanNetBoxSettings(**options)

    def survey(self) -> Survey:
        splits, release = ("train", "test"), self.release
        arrays = self.path / _ARRAYS_FOLDER if (self.path / _ARRAYS_FOLDER).is_dir() else self.path
        if present := [path.name for path in self.path.glob("scans/*/")]:
            layout = "the scans"
            sources = release.sources(
                splits, release.mesh, lambda each: [*object_files(each), beside(each, ".txt")]
            )
        elif present := [
            path.name.removesuffix(_VERTICES) for path in arrays.glob(f"*{_VERTICES}")
        ]:
            layout = "VoteNet's arrays"
            sources = release.sources(splits, lambda name, _: arrays / (name + _VERTICES), _arrays)
        else:
            raise InputError(
                f"{self.path} holds neither ScanNet's scans nor VoteNet's *{_VERTICES} files. "
                f"Set `path` to the folder that holds `scans` or {_ARRAYS_FOLDER}."
            )
        facts = {
            "rows": "clouds",
            "upright_boxes": True,
            "size_templates": list(SIZE_TEMPLATES.values()),
            "annotations": f"axis-aligned boxes, from {layout}",
        }
        notes = note_unlisted(present, sources)
        return Survey(sources, list(SIZE_TEMPLATES), ["colour"], facts, notes)

    def companions(self, source: Source) -> list[Path]:
        if source.path.suffix == ".npy":
            return _arrays(source)
        return [*object_files(source), beside(source, ".txt"), *self.release.label_maps()]

    def rows(self, source: Source) -> Iterable[Row | Repair]:
        repairs: list[Repair] = []
        from_arrays = source.path.suffix == ".npy"
        scan = _read_arrays(source, repairs) if from_arrays else self._read_scan(source, repairs)
        boxes: list[np.ndarray] = []
        labels = []
        rows = np.full(len(scan.ids) + 1, -1, np.int16)  # The last is for points in no object.
        for number in np.flatnonzero(np.isin(scan.ids, list(_LABELS))):
            low, high = scan.corners[number]
            if (low > high).any():
                repairs.append(Repair("Objects left out for having no vertex", source.name))
            elif fault := box_fault(box := np.r_[(low + high) / 2, high - low, 0], source.split):
                repairs.append(Repair(fault, source.name))
            else:
                rows[number] = len(boxes)
                boxes.append(box)
                labels.append(_LABELS[scan.ids[number]])
        kept = self._draw(source, scan.xyz, repairs)
        row = {
            "name": source.name,
            "split": source.split,
            "group": source.group,
            "xyz": scan.xyz[kept].astype(np.float32),
            "colour": np.nan_to_num(scan.colour[kept]).clip(0, 255).astype(np.uint8),
            "instance": rows[scan.owners[kept]],
            "boxes": np.array(boxes, np.float32).reshape(-1, 7),
            "labels": np.array(labels, np.int64),
        }
        return [row, *repairs]

    def _draw(self, source: Source, xyz: np.ndarray, repairs: list[Repair]) -> np.ndarray:
        """The points to store: the same ones for a scan, every time."""
        finite = np.flatnonzero(np.isfinite(xyz).all(axis=1))
        if not len(finite):
            raise InputError(f"{source.path} has no point with finite coordinates. Copy it again.")
        if lost := len(xyz) - len(finite):
            repairs.append(
                Repair("Points left out for a NaN or infinite coordinate", source.name, lost)
            )
        random = np.random.default_rng(zlib.crc32(source.name.encode()))
        return np.sort(random.permutation(finite)[: self.settings.points])

    def _read_scan(self, source: Source, repairs: list[Repair]) -> _Scan:
        cloud = formats.read(source.path)
        if "colour" not in cloud.attributes:
            raise InputError(f"{source.path} has no colours, unlike ScanNet's. Download it again.")
        alignment = load(beside(source, ".txt"), _parse_alignment)
        if alignment is None:
            repairs.append(Repair("Scans with no axisAlignment, left as they lie", source.name))
            alignment = np.eye(4)
        xyz = cloud.xyz @ alignment[:3, :3].T + alignment[:3, 3]
        owners, ids = self.release.objects(source, repairs)
        check_vertices(object_files(source)[0], len(owners), source, len(xyz))
        return _Scan(xyz, cloud.attributes["colour"], owners, _extents(xyz, owners, len(ids)), ids)


def _parse_alignment(text: str) -> np.ndarray | None:
    for key, _, value in (line.partition("=") for line in text.splitlines()):
        if key.strip() == "axisAlignment":
            numbers = np.array(value.split(), float)
            if len(numbers) != 16 or not np.isfinite(numbers).all():
                raise ValueError("its axisAlignment is not 16 numbers")
            return numbers.reshape(4, 4)
    return None


def _extents(xyz: np.ndarray, owners: np.ndarray, count: int) -> np.ndarray:
    """(count, 2, 3). An object with no point has its corners the wrong way round."""
    low, high = np.full((count, 3), np.inf), np.full((count, 3), -np.inf)
    owned = (owners >= 0) & np.isfinite(xyz).all(axis=1)
    for axis, values in enumerate(xyz[owned].T):
        np.minimum.at(low[:, axis], owners[owned], values)
        np.maximum.at(high[:, axis], owners[owned], values)
    return np.stack([low, high], axis=1)


def _arrays(source: Source) -> list[Path]:
    return [beside(source, suffix) for suffix in _ARRAYS]


def _read_array(file: Path, *width: int) -> np.ndarray:
    try:
        array = npy.load(file.read_bytes())
    except InputError as error:
        raise InputError(f"{file}: {error}") from None
    if not array.ndim or array.shape[1:] != width or array.dtype.kind not in "iuf":
        raise InputError(
            f"{file} holds {array.dtype} of shape {array.shape}, not {width[0] if width else 1} "
            "numbers a row. Extract it again, with VoteNet's batch_load_scannet_data.py."
        )
    return array


def _read_arrays(source: Source, repairs: list[Repair]) -> _Scan:
    *label_files, boxes_file = _arrays(source)
    vertices, boxes = _read_array(source.path, 6), _read_array(boxes_file, 7)
    instances, point_ids = columns = [_read_array(file) for file in label_files]
    for file, column in zip(label_files, columns, strict=True):
        check_vertices(file, len(column), source, len(vertices))
    xyz, half, ids = vertices[:, :3].astype(float), np.abs(boxes[:, 3:6]) / 2, boxes[:, 6]
    corners = np.stack([boxes[:, :3] - half, boxes[:, :3] + half], axis=1)
    if foreign := int((~np.isin(ids, list(_LABELS))).sum()):
        what = "Boxes left out for an NYU40 id outside the 18 classes"
        repairs.append(Repair(what, source.name, foreign))

    # The boxes do not say whose they are: each instance takes the closest of its class round it.
    _, firsts, members = np.unique(instances, return_index=True, return_inverse=True)
    owners = np.full(len(firsts), -1)
    for number, extent in enumerate(_extents(xyz, members, len(firsts))):
        margins = ((corners - extent) * [[-1], [1]]).reshape(-1, 6)
        fitting = np.flatnonzero((ids == point_ids[firsts[number]]) & (margins > -_SLACK).all(1))
        if len(fitting):
            owners[number] = fitting[margins[fitting].sum(axis=1).argmin()]
    return _Scan(xyz, vertices[:, 3:], owners[members], corners, ids)
