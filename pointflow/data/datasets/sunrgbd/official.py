"""SUN RGB-D as it is downloaded: folders of frames, and MATLAB files that describe them."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from pointflow.data.datasets import Source
from pointflow.data.datasets.sunrgbd import files
from pointflow.data.datasets.sunrgbd.conventions import to_boxes, to_camera
from pointflow.data.datasets.sunrgbd.frame_folder import (
    ANNOTATION,
    read_annotation,
    read_frame,
    read_pictures,
)
from pointflow.data.datasets.sunrgbd.layout import Layout, Listing
from pointflow.data.frames.camera import Camera
from pointflow.data.frames.frame import Frame
from pointflow.data.repairs import Repair
from pointflow.errors import InputError

FRAMES = "SUNRGBD"
SPLIT = "SUNRGBDtoolbox/traintestSUNRGBD/allsplit.mat"
METADATA = {"v1": "SUNRGBDtoolbox/Metadata/SUNRGBDMeta.mat", "v2": "SUNRGBDMeta3DBB_v2.mat"}

_SENSORS = ("kv1", "kv2", "realsense", "xtion")
_HOUR = re.compile(r"(20\d\d)[-_](\d\d)[-_](\d\d)[-_](\d\d?)[-_]")
_NUMBERED = re.compile(r"(kv1/\w+/\D+\d+)\d")


@dataclass(frozen=True)
class _Entry:
    """What the metadata says of a frame."""

    image: str
    depth: str
    camera: Camera
    names: list[str]
    boxes: np.ndarray


@dataclass(frozen=True, kw_only=True)
class _Described(Source):
    """It carries its own entry, so that no worker opens the metadata."""

    entry: _Entry | None


def locate(root: Path, place: str) -> Path | None:
    """A MATLAB file: where it unpacks to, or where else people put it."""
    name = Path(place).name
    places = [place, name, f"SUNRGBDtoolbox/Metadata/{name}", f"SUNRGBDtoolbox/{place}"]
    return next((root / each for each in places if (root / each).is_file()), None)


def frame_name(path: str) -> str:
    """A frame's folder below SUNRGBD, whatever the prefix and the slashes."""
    below = re.sub(r"[/\\]+", "/", f"/{path}").rpartition(f"/{FRAMES}/")[2].strip("/")
    if ".." in below.split("/"):
        raise ValueError(f"the path {path} leads out of the dataset")
    return below


def place_of(name: str) -> str:
    """What frames of one room are likely to share, as far as their names tell."""
    if name.startswith("xtion/sun3ddata/"):
        return "/".join(name.split("/")[:3])
    if hour := _HOUR.search(name):  # Not by sensor: some rooms were shot with several at once.
        return "{}-{}-{} {:0>2}h".format(*hour.groups())
    run_of_ten = _NUMBERED.fullmatch(name)
    return f"{run_of_ten[1]}x" if run_of_ten else name


class Official(Layout):
    title = "official layout"

    def list_frames(self) -> Listing:
        splits, notes = self._splits(), []
        entries: dict[str, _Entry] = {}
        # Unpacking into a folder of the archive's name doubles it.
        frames = self.root / FRAMES
        frames = frames / FRAMES if (frames / FRAMES).is_dir() else frames
        if metadata := locate(self.root, METADATA[self.version]):
            entries = _read_metadata(metadata)
            if unlisted := sorted(entries.keys() - splits.keys()):
                notes.append(
                    f"Frames skipped as in no list: {len(unlisted):,}, first {unlisted[0]}."
                )
        elif self.version == "v1" and any(
            (frames / name / ANNOTATION).is_file() for name in splits
        ):
            notes.append(f"There is no {METADATA['v1']}, so the boxes are from each {ANNOTATION}.")
        else:
            raise self._absent(METADATA[self.version])
        sources: list[Source] = []
        missing = {}
        for name, split in sorted(splits.items()):
            folder, entry = frames / name, entries.get(name)
            if metadata and not entry:
                raise InputError(
                    f"{metadata} says nothing of {name}, which allsplit.mat lists. "
                    "Download both again: they must describe the same frames."
                )
            needed = [entry.image, entry.depth] if entry else ["image", "depth"]
            if lacking := next((each for each in needed if not (folder / each).exists()), None):
                missing[name] = folder / lacking
            else:
                sources.append(_Described(folder, name, split, -1, place_of(name), entry=entry))
        published = all(name.partition("/")[0] in _SENSORS for name in splits)
        return Listing(sources, missing, notes, published)

    def read(self, source: Source, repairs: list[Repair]) -> tuple[Frame, list[str]]:
        assert isinstance(source, _Described)
        folder, entry = source.path, source.entry
        if entry:
            frame = read_pictures(folder / entry.image, folder / entry.depth, entry.camera)
            return replace(frame, boxes=entry.boxes), entry.names
        if not (folder / ANNOTATION).exists():
            repairs.append(Repair(f"Frames with no {ANNOTATION}, and so no box", source.name))
            return read_frame(folder), []
        names, boxes = read_annotation(folder)
        return replace(read_frame(folder), boxes=boxes), names

    def _splits(self) -> dict[str, str]:
        if not (file := locate(self.root, SPLIT)):
            raise self._absent(SPLIT)
        with files.reading(file):
            lists = files.read_variables(file, "alltrain", "alltest")
            train, test = ({frame_name(path) for path in _listed(each)} for each in lists)
            if both := train & test:
                raise ValueError(f"it has {min(both)} in both alltrain and alltest")
        return dict.fromkeys(train, "train") | dict.fromkeys(test, "test")

    def _absent(self, place: str) -> InputError:
        download = place if place == METADATA["v2"] else "and unpack SUNRGBDtoolbox.zip"
        return InputError(
            f"{self.root} has no {place}. Download {download} from "
            f"https://rgbd.cs.princeton.edu/data/, beside the {FRAMES} folder."
        )


def _listed(value: Any) -> list[Any]:
    """MATLAB does not tell an array of one from its element."""
    return [value] if isinstance(value, dict | str) else list(value)


def _read_metadata(file: Path) -> dict[str, _Entry]:
    entries = {}
    with files.reading(file):
        [frames] = files.read_variables(file, "SUNRGBDMeta")
        for number, frame in enumerate(_listed(frames), start=1):
            try:
                name, _, depth = frame_name(frame["depthpath"]).rpartition("/depth/")
                image = frame_name(frame["rgbpath"]).rpartition("/")[2]
                objects = _listed(frame["groundtruth3DBB"])
                entries[name] = _Entry(
                    f"image/{image}",
                    f"depth/{depth}",
                    to_camera(frame["K"], frame["Rtilt"]),
                    [str(each["classname"]) for each in objects],
                    to_boxes(np.array([_box_numbers(each) for each in objects], float)),
                )
            except ValueError as error:
                raise ValueError(f"in frame {number}, {error}") from None
    return entries


def _box_numbers(box: dict[str, Any]) -> np.ndarray:
    """NaN for a box with an empty or misshapen field, which is then left out and counted."""
    centroid, coeffs, facing = (np.ravel(box[key]) for key in ("centroid", "coeffs", "orientation"))
    numbers = np.concatenate([centroid, coeffs, facing[:2]])
    return numbers if len(numbers) == 8 else np.full(8, np.nan)
