"""One COCO JSON file, checked and packed into arrays."""

import json
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pointflow.data.images.annotated import Annotations
from pointflow.data.images.decoding import Size
from pointflow.data.repairs import Repair
from pointflow.errors import InputError

Id = int | str


class Listed(NamedTuple):
    id: Id
    file_name: str
    size: Size | None


@dataclass
class AnnotationFile:
    path: Path
    images: list[Listed]  # by rising id, which is how COCO's metric breaks ties in score
    categories: dict[str, Id]  # by name, with rising ids
    annotations: Annotations  # of all images in turn; the labels count along `categories`
    offsets: np.ndarray
    repairs: list[Repair] = field(default_factory=list)

    @property
    def labelled(self) -> bool:
        return bool(len(self.annotations.labels))

    def by_image(self, classes: list[str]) -> Iterator[Annotations]:
        """With labels that count along `classes`."""
        numbers = {name: number for number, name in enumerate(classes)}
        labels = np.array([numbers.get(name, -1) for name in self.categories], np.int64)
        whole = self.annotations._replace(labels=labels[self.annotations.labels])
        for start, stop in zip(self.offsets, self.offsets[1:], strict=False):
            yield Annotations(*(column[start:stop] for column in whole))


def read_annotations(path: Path) -> AnnotationFile | None:
    """None for JSON of another kind."""
    try:
        content = json.loads(path.read_bytes(), object_hook=_without_mask)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"{path} is not valid JSON in UTF-8: {error}. Export it again or, if it holds no "
            "annotations, name the files that do under the dataset's `annotations`."
        ) from None
    if not isinstance(content, dict) or not isinstance(content.get("images"), list):
        return None
    lists = {key: content.get(key) or [] for key in ("images", "categories", "annotations")}
    for key, entries in lists.items():
        if not isinstance(entries, list) or not all(isinstance(each, dict) for each in entries):
            raise InputError(f"{path}: `{key}` is not a list of objects. Export it as COCO.")
    images = _images(path, lists["images"])
    used = {_key(each.get("category_id")) for each in lists["annotations"]}
    categories = _categories(path, lists["categories"], used)
    return _pack(path, images, categories, lists["annotations"])


def _without_mask(entry: dict[str, Any]) -> dict[str, Any]:
    """Masks are most of a file, so they go as soon as they are parsed."""
    if entry.get("bbox"):
        entry.pop("segmentation", None)
    return entry


def _images(path: Path, entries: list[dict[str, Any]]) -> list[Listed]:
    images = []
    for number, entry in enumerate(entries):
        with _checking(path, "images", number):
            width, height = (int(float(entry.get(key) or 0)) for key in ("width", "height"))
            size = (width, height) if min(width, height) > 0 else None
            # LVIS names its files only by their addresses.
            name = entry.get("file_name") or entry.get("coco_url") or entry["file_name"]
            images.append(Listed(_id(entry["id"]), str(name), size))
    _refuse_repeats(path, "images", [image.id for image in images])
    return sorted(images, key=lambda image: _rank(image.id))


def _categories(path: Path, entries: list[dict[str, Any]], used: set[str]) -> dict[str, Id]:
    parents = {str(entry.get("supercategory")) for entry in entries}
    found = []
    for number, entry in enumerate(entries):
        with _checking(path, "categories", number):
            code = _id(entry["id"])
            name = str(entry.get("name") or code).strip().encode(errors="replace").decode()
        # Roboflow lists the parent of the classes as one of them.
        is_heading = entry.get("supercategory") == "none" and name in parents
        if _key(code) in used or not is_heading:
            found.append((name, code))
    _refuse_repeats(path, "categories", [code for _, code in found])
    uses = Counter(name for name, _ in found)
    found.sort(key=lambda each: _rank(each[1]))
    return {name if uses[name] == 1 else f"{name} ({code})": code for name, code in found}


def _pack(
    path: Path, images: list[Listed], categories: dict[str, Id], entries: list[dict[str, Any]]
) -> AnnotationFile:
    owners = {_key(image.id): number for number, image in enumerate(images)}
    labels = {_key(code): number for number, code in enumerate(categories.values())}
    mended: Counter[str] = Counter()
    records = []
    for number, entry in enumerate(entries):
        with _checking(path, "annotations", number):
            if (owner := owners.get(_key(entry["image_id"]))) is None:
                mended["Annotations left out, since their image is not listed"] += 1
            elif (label := labels.get(_key(entry["category_id"]))) is None:
                raise ValueError(f"the category {entry['category_id']!r} is not in `categories`")
            else:
                records.append((owner, label, *_measures(entry, mended)))
    if entries and not records:
        raise InputError(f"{path}: no annotation's image_id is in `images`. Export it again.")
    table = np.array(records, np.float64).reshape(-1, 8)
    table = table[table[:, 0].argsort(kind="stable")]
    boxes = table[:, 2:6]
    if boxes.any() and boxes.max() <= 1:
        raise InputError(
            f"{path}: no number in any `bbox` is above 1, so they seem to be fractions. "
            "COCO's are x, y, width and height in pixels. Convert them."
        )
    annotations = Annotations(boxes, table[:, 1].astype(np.int64), table[:, 6], table[:, 7] != 0)
    offsets = np.searchsorted(table[:, 0], np.arange(len(images) + 1))
    repairs = [Repair(what, path.name, count) for what, count in mended.items()]
    return AnnotationFile(path, images, categories, annotations, offsets, repairs)


def _measures(entry: dict[str, Any], mended: Counter[str]) -> list[float]:
    """x, y, width, height, area, and whether it is a crowd."""
    box, polygons = entry.get("bbox"), entry.get("segmentation")
    if not box and polygons and isinstance(polygons, list):
        mended["Boxes taken from their polygons, for want of a `bbox`"] += 1
        points = np.hstack(polygons).astype(float).reshape(-1, 2)
        box = [*points.min(axis=0), *np.ptp(points, axis=0)]
    if not isinstance(box, list) or len(box) != 4:
        raise ValueError(f"`bbox` should be [x, y, width, height], not {box!r}")
    area, box_area = entry.get("area"), float(box[2]) * float(box[3])
    if area is None or float(area) <= 0 < box_area:  # some tools write 0 or -1 for "unknown"
        mended["Annotations given their box's area, for want of an `area`"] += 1
        area = box_area
    measures = [*map(float, box), float(area), float(entry.get("iscrowd") or 0)]
    if not math.isfinite(sum(measures)):
        raise ValueError("`bbox` or `area` is not finite")
    return measures


@contextmanager
def _checking(path: Path, key: str, number: int) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        problem = f"it has no `{error.args[0]}`" if isinstance(error, KeyError) else error
        raise InputError(f"{path}: {key}[{number}]: {problem}. Correct or remove it.") from None


def _refuse_repeats(path: Path, key: str, ids: list[Id]) -> None:
    for code, count in Counter(map(_key, ids)).most_common(1):
        if count > 1:
            raise InputError(f"{path}: {count} {key} have the id {code}. Give each its own.")


def _id(value: Any) -> Id:
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if not isinstance(value, int | str):
        raise ValueError(f"the id should be a whole number or text, not {value!r}")
    return value


def _key(value: Any) -> str:
    """The same for 7, 7.0 and "7", which tools mix."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _rank(code: Id) -> tuple[bool, Id]:
    return isinstance(code, str), code
