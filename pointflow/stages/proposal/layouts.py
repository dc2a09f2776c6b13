"""Tells a dataset's format from its files."""

from collections.abc import Mapping
from itertools import chain, islice, zip_longest
from os.path import commonpath
from pathlib import Path
from typing import Any

import numpy as np

from pointflow.data import formats
from pointflow.data.datasets.folders import SPLIT_FOLDERS, walk
from pointflow.data.datasets.label_codes import usual_fields
from pointflow.data.datasets.scan_listing import scans_among
from pointflow.data.frames.reading import is_frame_file
from pointflow.data.inspection.pictures import IMAGE_SUFFIXES
from pointflow.data.splits import lot
from pointflow.errors import InputError

# Paths that only a public release has.
_RELEASES = {
    "s3dis": ["Area_[1-6]/*/Annotations", "*/Area_[1-6]/*/Annotations"],
    "scannet": ["scans/*/*_vh_clean_2.ply"],
    "scannet_boxes": ["scene*_bbox.npy", "scannet_train_detection_data"],
    "sunrgbd": ["SUNRGBD", "OFFICIAL_SUNRGBD", "sunrgbd_trainval", "train_data_idx.txt"],
    "modelnet": ["ply_data_*.h5", "modelnet[14]0_train.txt"],
}
_OPENED = 8  # files
_DEPTHS = (".png", ".tif", ".tiff", ".npy")
_GLANCE = 50_000  # points
_MOST_CODES = 64


def recognise(folder: Path, given: Mapping[str, Any]) -> str:
    for format, patterns in _RELEASES.items():
        if any(any(folder.glob(pattern)) for pattern in patterns):
            return format
    files = list(walk(folder))
    if any(file.suffix.lower() == ".cla" for file in files):
        raise InputError(f"{folder} seems to be SHREC2015, a test set. Use `--preset zero-shot`.")
    if any(map(is_frame_file, files)):
        return "rgbd"
    scans = scans_among(files)
    images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
    depths = {
        file
        for file in files
        if file.suffix.lower() in _DEPTHS and "depth" in file.relative_to(folder).as_posix().lower()
    }
    # An export of images may come with notes in text files, and meshes with a texture each.
    if images and all(scan in depths or scan.suffix.lower() in (".txt", ".csv") for scan in scans):
        if len(depths) > len(images) / 4:
            raise InputError(
                f"{folder} seems to hold a depth camera's frames, such as {min(depths).name}. "
                "Give each a JSON file that names its `colour` and `depth` images, with "
                "`intrinsics`, `depth_scale`, `gravity` or `pose`, and `boxes`: see docs/rgbd.md. "
                "For other data, add `--format`."
            )
        if any(file.suffix.lower() == ".json" for file in files):
            return "coco"
    if not scans:
        held = f"It holds {files[0].relative_to(folder)}." if files else "It is empty."
        raise InputError(
            f"{folder} has no data that init knows. {held} It looks for scans or shapes "
            f"({' '.join(sorted(formats.SUFFIXES))}), RGB-D frames with a JSON file each, and "
            "images with boxes in COCO's JSON."
        )
    return "scans" if "label" in given else _scans_or_shapes(folder, scans)


def _scans_or_shapes(folder: Path, files: list[Path]) -> str:
    """Subfolders may be sites as well as classes, so it matters whether the points have labels."""
    inner = Path(commonpath([file.parent for file in files]))
    places: dict[str | None, list[Path]] = {}
    for file in sorted(files, key=lambda file: lot(file.relative_to(folder).as_posix(), "init")):
        places.setdefault(_first_plain_folder(file.relative_to(inner)), []).append(file)
    if len(places.keys() - {None}) < 2:
        return "scans"
    doubt = None
    # The subfolders take turns, since one of them may hold all the labelled scans.
    for file in islice(filter(None, chain(*zip_longest(*places.values()))), _OPENED):
        cloud = next(formats.stream(file, _GLANCE))
        if any((values != values[0]).any() for values in usual_fields(cloud).values()):
            return "scans"
        for name in (name for name, values in cloud.attributes.items() if _may_be_codes(values)):
            doubt = doubt or f"`{name}` of {file.relative_to(folder)}"
    if doubt:
        raise InputError(
            f"{folder} may hold a folder of shapes for each class, or scans with labels in a "
            f"field such as {doubt}. Add `--format shapes`, or `--label FIELD`."
        )
    if inner != folder and inner.name.lower() not in SPLIT_FOLDERS:
        raise InputError(f"{folder} has its folders of shapes in {inner}. Give that as `--data`.")
    return "modelnet" if folder.name.lower().startswith("modelnet") else "shapes"


def _first_plain_folder(name: Path) -> str | None:
    return next((part for part in name.parts[:-1] if part.lower() not in SPLIT_FOLDERS), None)


def _may_be_codes(values: np.ndarray) -> bool:
    if values.ndim > 1 or values.dtype.kind not in "iuf":
        return False
    distinct = np.unique(values[np.isfinite(values)])
    return 1 < len(distinct) <= _MOST_CODES and not (distinct % 1).any()
