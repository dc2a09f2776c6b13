"""KITTI's .bin, four float32s for each point, with any files of labels that go with it."""

from pathlib import Path

import numpy as np

from pointflow.data.formats.cloud import AXES, Cloud, assemble, name_columns
from pointflow.data.formats.damage import damaged
from pointflow.data.formats.labels import CONFIDENCE, Labels, former
from pointflow.errors import InputError

_POINT_BYTES = 16
_HALVES = np.dtype([("label", "<u2"), ("instance", "<u2")])


def count(head: bytes, size: int) -> int:
    # With no header, the only sign of another layout is a coordinate in the intensity's place.
    intensities = np.frombuffer(head, "<f4", len(head) // 4)[3::4]
    if head.startswith(b"CCB") or (intensities < 0).any():
        raise InputError(
            "this is not KITTI's layout: x, y, z and an intensity of 0 or more, each a float32. "
            "Export it as PLY, or save the table as NPY."
        )
    if size % _POINT_BYTES:
        raise damaged(f"its {size:,} bytes are not whole points of {_POINT_BYTES} bytes")
    return size // _POINT_BYTES


def read(path: Path) -> Cloud:
    table = np.fromfile(path, "<f4").reshape(-1, 4)
    fields = name_columns(table, [*AXES, "intensity"])
    for name, file in companions(path).items():
        if (size := file.stat().st_size) != 4 * len(table):
            raise InputError(
                f"{file} has {size:,} bytes, and not 4 for each of the {len(table):,} points. "
                "Copy both files again, or remove it."
            )
        if CONFIDENCE in name:
            fields.append((name, np.fromfile(file, "<f4")))
            continue
        halves = np.fromfile(file, _HALVES)
        fields.append((name, halves["label"]))
        if name == "label":
            fields.append(("instance", halves["instance"]))
    return assemble(fields)


def companions(path: Path) -> dict[str, Path]:
    """By field, the files with that suffix beside the scan, or in SemanticKITTI's `labels`."""
    folders = path.parent, path.absolute().parent.parent / "labels"

    def find(suffix: str) -> Path | None:
        names = f"{path.stem}.{suffix}", f"{path.stem}.{suffix.upper()}"
        return next((f / name for f in folders for name in names if (f / name).is_file()), None)

    found: dict[str, Path] = {}
    for field in ("label", CONFIDENCE):
        name = field
        while file := find(name):
            found[name] = file
            name = former(field, found)
    return found


def labelled_companions(source: Path, labels: Labels) -> dict[str, bytes]:
    """By suffix. Instances are kept, and 0 is SemanticKITTI's code for an unlabelled point."""
    old = {name: file.read_bytes() for name, file in companions(source).items()}
    kept, _ = labels.beside(list(old))
    halves = np.zeros(len(labels.codes), _HALVES)
    if "label" in old:
        halves["instance"] = np.frombuffer(old["label"], _HALVES)["instance"]
    halves["label"] = labels.codes.clip(min=0)
    new = {"label": halves.tobytes(), CONFIDENCE: labels.confidence.tobytes()}
    return dict(zip(kept, old.values(), strict=True)) | new
