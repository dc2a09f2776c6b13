"""Sums up images, RGB-D frames and files of boxes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pointflow.data.frames.box_file import read_boxes
from pointflow.data.frames.reading import read_frame
from pointflow.data.images.decoding import opened
from pointflow.data.inspection import Problems, Summary
from pointflow.data.inspection.attributes import Attributes
from pointflow.data.scans.spacing import spacing

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm")

_ORIENTATION = 0x0112  # EXIF's tag


class Images:
    def __init__(self, problems: Problems) -> None:
        self.problems = problems
        self.sizes: Counter[tuple[int, int]] = Counter()
        self._values = Attributes()

    def add(self, path: Path) -> None:
        with opened(path.read_bytes(), str(path)) as image:
            values, mode, size = np.asarray(image), image.mode, image.size
            turned = image.getexif().get(_ORIENTATION, 1) in range(2, 9)
        self.sizes[size] += 1
        self._values.add(mode, values.reshape(-1))
        self.problems.count("Images that EXIF turns or mirrors", path, turned)
        self.problems.count("Images of one colour", path, (values == values[0, 0]).all())

    def summary(self) -> Summary:
        sizes = _sizes(self.sizes, "images")
        return {"images": self.sizes.total(), "sizes": sizes, "modes": self._values.summary()}


class Frames:
    def __init__(self, problems: Problems) -> None:
        self.problems = problems
        self.sizes: Counter[tuple[int, int]] = Counter()
        self._ranges, self._boxes = Attributes(), _Boxes()
        self._spacings: list[float] = []
        self._points = self._labelled = self._empty = 0

    def add(self, path: Path, measure: bool) -> None:
        frame = read_frame(path, repairs=self.problems.counted)
        read = np.flatnonzero(frame.depth)
        xyz, (height, width) = frame.points(read), frame.depth.shape
        self.sizes[width, height] += 1
        self._points += len(read)
        self._labelled += frame.names is not None
        self._empty += frame.names == []
        self._ranges.add("depth", frame.depth.ravel()[read])
        for name, values in zip("xyz", frame.axes.points_to_user(xyz).T, strict=True):
            self._ranges.add(name, values)
        if measure and (found := spacing(xyz)):
            self._spacings.append(found.surface)
        self._boxes.add(frame.boxes, frame.names or [])
        self.problems.count("Frames with no depth reading", path, not len(read))
        unlabelled = frame.names is None and path.is_file()
        self.problems.count("Frames that are not labelled, having no `boxes`", path, unlabelled)

    def summary(self) -> Summary:
        pixels = sum(width * height * count for (width, height), count in self.sizes.items())
        surface = self._spacings and {"surface": float(f"{np.median(self._spacings):.3g}")}
        labels = {"frames_with_no_object": self._empty, **self._boxes.summary()}
        return {
            "frames": self.sizes.total(),
            "points": self._points,
            "percent_with_depth": round(100 * self._points / pixels, 2),
            "sizes": _sizes(self.sizes, "frames"),
            "extent": [
                {"axis": each["name"], "min": round(each["min"], 3), "max": round(each["max"], 3)}
                for each in self._ranges.summary()
                if each["min"] is not None
            ],
            "spacing": surface or None,
            **(labels if self._labelled else {}),
        }


class _Boxes:
    def __init__(self) -> None:
        self._sizes: dict[str, list[np.ndarray]] = defaultdict(list)

    def add(self, boxes: np.ndarray, names: Sequence[str]) -> None:
        for name, box in zip(names, boxes, strict=True):
            self._sizes[name].append(box[3:6])

    def summary(self) -> Summary:
        classes = []
        for name, sizes in sorted(self._sizes.items()):
            length, width, height = np.median(sizes, axis=0).astype(float).round(3).tolist()
            medians = {"length": length, "width": width, "height": height}
            classes.append({"name": name, "boxes": len(sizes), **medians})
        return {"boxes": sum(each["boxes"] for each in classes), "classes": classes}


def box_file_summary(path: Path) -> Summary:
    boxes, (found, names, _) = _Boxes(), read_boxes(path)
    boxes.add(found, names)
    return boxes.summary()


def _sizes(sizes: Counter[tuple[int, int]], things: str) -> list[Summary]:
    return [
        {"width": width, "height": height, things: count}
        for (width, height), count in sizes.most_common()
    ]
