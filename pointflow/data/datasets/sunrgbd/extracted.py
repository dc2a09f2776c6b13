"""The `sunrgbd_trainval` folder that VoteNet's and MMDetection3D's MATLAB scripts write."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pointflow.data.datasets import Source
from pointflow.data.datasets.sunrgbd import files
from pointflow.data.datasets.sunrgbd.conventions import to_boxes, to_camera
from pointflow.data.datasets.sunrgbd.layout import Layout, Listing
from pointflow.data.frames.camera import Camera
from pointflow.data.frames.frame import Frame
from pointflow.data.repairs import Repair
from pointflow.errors import InputError

# What those scripts call "val" is the official test set.
LISTS = {"train": "train_data_idx.txt", "test": "val_data_idx.txt"}

_LABEL_FOLDERS = {"v1": "label_v1", "v2": "label"}
_NUMBERS = 12  # after a label's name: a 2D box, then the eight of the 3D box
_OFF_CENTRE = 0.1  # pixels; the rounding of a calibration explains far less


@dataclass(frozen=True, kw_only=True)
class _Files(Source):
    """`path` is the cloud."""

    image: Path
    calibration: Path
    labels: Path


class Extracted(Layout):
    title = "extracted layout"

    def list_frames(self) -> Listing:
        kinds = {
            "depth": (".mat",),
            "image": files.IMAGE_SUFFIXES,
            "calib": (".txt",),
            self._label_folder(): (".txt",),
        }
        found = {
            kind: {path.stem: path for path in files.files_in(self.root / kind, *suffixes)}
            for kind, suffixes in kinds.items()
        }
        splits, missing = self._splits(), {}
        sources: list[Source] = []
        for name, split in sorted(splits.items()):
            if lacking := next((kind for kind in kinds if name not in found[kind]), None):
                missing[name] = self.root / lacking / (name + kinds[lacking][0])
                continue
            cloud, image, calibration, labels = (found[kind][name] for kind in kinds)
            sources.append(
                _Files(
                    cloud,
                    name,
                    split,
                    -1,
                    name,
                    image=image,
                    calibration=calibration,
                    labels=labels,
                )
            )
        notes = []
        if unlisted := sorted(found["depth"].keys() - splits.keys()):
            notes.append(f"Frames skipped as in no list: {len(unlisted):,}, first {unlisted[0]}.")
        return Listing(sources, missing, notes, published=True)

    def read(self, source: Source, repairs: list[Repair]) -> tuple[Frame, list[str]]:
        assert isinstance(source, _Files)
        image, shape = files.read_image(source.image)
        with files.reading(source.calibration):
            tilt, intrinsics = files.read_numbers(source.calibration, 18).reshape(2, 3, 3)
            camera = to_camera(intrinsics.T, tilt.T)  # MATLAB writes column by column
        with files.reading(source.path):
            [cloud] = files.read_variables(source.path, "instance")
            xyz = np.atleast_2d(cloud)[:, :3].astype(float).reshape(-1, 3)
        depth = _rebuild_depth(xyz, camera, shape, source, repairs)
        names, boxes = _read_labels(source.labels)
        return Frame(image, depth, camera, boxes), names

    def companions(self, source: Source) -> list[Path]:
        assert isinstance(source, _Files)
        return [source.image, source.calibration, source.labels]

    def _label_folder(self) -> str:
        folder = _LABEL_FOLDERS[self.version]
        for version, other in _LABEL_FOLDERS.items():
            if not (self.root / folder).is_dir() and (self.root / other).is_dir():
                raise InputError(
                    f"{self.root} has no {folder} folder, for the {self.version} boxes. "
                    f"Extract those, or set `boxes: {version}` to use its {other} folder."
                )
        return folder

    def _splits(self) -> dict[str, str]:
        splits: dict[str, str] = {}
        for split, list_name in LISTS.items():
            with files.reading(file := self.root / list_name):
                names = [f"{int(word):06}" for word in files.read_text(file).split()]
            for name in names:
                if splits.setdefault(name, split) != split:
                    raise InputError(
                        f"Frame {name} is in both {file} and {LISTS['train']}. Keep it in one."
                    )
        return splits


def _rebuild_depth(
    xyz: np.ndarray, camera: Camera, shape: tuple[int, ...], source: _Files, repairs: list[Repair]
) -> np.ndarray:
    """The depth map that the cloud was made from, in the sensors' whole millimetres."""
    columns, rows, depths = camera.project(xyz)
    exact, depths = np.stack([rows, columns]), depths.round(3)
    pixels = exact.round()
    seen = (depths > 0) & ((pixels >= 0) & (pixels < np.array(shape)[:, None])).all(axis=0)
    if (outside := len(xyz) - int(seen.sum())) > len(xyz) / 2:
        raise InputError(
            f"{outside:,} of the {len(xyz):,} points of {source.path} lie outside {source.image}. "
            f"Check that both belong with {source.calibration}, and that the cloud is upright."
        )
    exact, pixels = exact[:, seen], pixels[:, seen]
    depth = np.full(np.prod(shape), np.inf, np.float32)
    np.minimum.at(depth, (pixels[0] * shape[1] + pixels[1]).astype(int), np.float32(depths[seen]))
    depth[np.isinf(depth)] = 0
    counts = {
        "Points left out for lying outside the image": outside,
        "Points left out for lying behind another": seen.sum() - np.count_nonzero(depth),
        "Points moved to their pixel's centre": (abs(exact - pixels) > _OFF_CENTRE).any(0).sum(),
    }
    repairs += [Repair(what, source.name, int(count)) for what, count in counts.items() if count]
    return depth.reshape(shape)


def _read_labels(file: Path) -> tuple[list[str], np.ndarray]:
    names, stored = [], []
    with files.reading(file):
        lines = files.read_text(file).splitlines()
    for number, line in enumerate(lines, start=1):
        if not line.strip():
            continue
        name, *words = line.strip().rsplit(maxsplit=_NUMBERS)  # A name may hold spaces.
        try:
            stored.append(np.array(words, float).reshape(_NUMBERS)[4:])
        except ValueError:
            raise InputError(
                f"{file}, line {number}: expected a class name and {_NUMBERS} numbers, between "
                "spaces. Correct the line, or extract the frame again."
            ) from None
        names.append(name)
    return names, to_boxes(np.array(stored))
