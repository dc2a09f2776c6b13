"""COCO 2017, and any set of images whose boxes are in its JSON format."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pointflow.config.coco import CocoSettings
from pointflow.data.datasets import Dataset, Source, Survey
from pointflow.data.datasets.coco.annotation_file import AnnotationFile, Listed, read_annotations
from pointflow.data.datasets.coco.layout import Layout
from pointflow.data.images.annotated import AnnotatedImage, Annotations, clip, to_corners
from pointflow.data.images.decoding import Header, Size, check
from pointflow.data.repairs import Repair, summarise
from pointflow.data.shards import Row
from pointflow.data.splits import SPLITS, hold_out_groups
from pointflow.errors import InputError

_ROBOFLOW_COPY = re.compile(r"\.rf\.[0-9a-f]+\.\w+$")  # ends each augmented copy of one photo


@dataclass(frozen=True, kw_only=True)
class ImageSource(Source):
    """It carries its own annotations, so that no worker is sent or parses the others."""

    listed: Listed
    annotations: Annotations


class Part(NamedTuple):
    file: AnnotationFile
    images: list[Path]


class Coco(Dataset):
    def __init__(self, path: Path, **options: Any) -> None:
        self.path, self.settings = path, CocoSettings(**options)

    def survey(self) -> Survey:
        layout, notes = Layout(self.path, self.settings.images), list[str]()
        parts = self._named(layout) if self.settings.annotations else self._found(layout, notes)
        if "test" not in parts and "validation" in parts:
            parts["test"] = parts.pop("validation")
        parts = {split: parts[split] for split in SPLITS if split in parts}
        labelled = [part.file for part in parts.values() if part.file.labelled]
        if not labelled:
            raise InputError(f"{self.path} has no image with a box. Export the annotations too.")
        classes = list(dict.fromkeys(name for file in labelled for name in file.categories))
        sources = [each for split in parts for each in self._sources(split, parts[split], classes)]
        repeats = _repeated_images(sources, parts)
        files = {split: part.file for split, part in parts.items()}
        origins = {split: self._shown(file.path) for split, file in files.items()}
        if "test" not in parts and "train" in parts and self.settings.test_fraction:
            sources, files["test"] = self._carve_test(sources), files["train"]
            origins["test"] = f"{self.settings.test_fraction:.0%} of {origins['train']}"
        notes += [
            "; ".join(f"{split}: {origin}" for split, origin in origins.items()) + ".",
            *summarise(
                [*repeats, *(each for part in parts.values() for each in part.file.repairs)]
            ),
        ]
        if "train" not in parts:
            notes.append(
                "To divide one file into training and test images, set `annotations` to it."
            )
        ids = {split: file.categories or labelled[0].categories for split, file in files.items()}
        facts = {"rows": "images", "origins": origins, "category_ids": ids}
        return Survey([*sources], classes, facts=facts, notes=notes)

    def companions(self, source: Source) -> list[Path]:
        return []

    def rows(self, source: Source) -> Iterator[Row | Repair]:
        assert isinstance(source, ImageSource)
        data, annotations = source.path.read_bytes(), source.annotations
        header = check(data, str(source.path))
        size, turn, doubt = _frame(header, source.listed.size)
        encoded, code = np.frombuffer(data, np.uint8), json.dumps(source.listed.id)
        row = AnnotatedImage(source.name, code, encoded, turn, size, annotations).to_row()
        yield row | {"split": source.split, "group": source.group}
        corners = to_corners(annotations.boxes)
        overhangs = np.abs(corners - clip(corners, size)[0]).max(axis=1)
        counts = {
            doubt: bool(doubt),
            "Images that are converted to 8-bit RGB": header.mode != "RGB",
            "Boxes that reach over a pixel beyond their image": (overhangs > 1).sum(),
            "Boxes with no area within their image, which are scored but not trained on": (
                (~annotations.crowds).sum() - row["objects"]
            ),
        }
        yield from (Repair(what, source.name, int(each)) for what, each in counts.items() if each)

    def _named(self, layout: Layout) -> dict[str, Part]:
        named: Any = self.settings.annotations
        parts = {}
        for split, name in ({"train": named} if isinstance(named, str) else named).items():
            path = self.path / name
            if path not in layout.files or not (file := read_annotations(path)):
                found = ", ".join(map(self._shown, layout.annotation_files()[:10])) or "none"
                raise InputError(
                    f"{path} is not a COCO file within {self.path} (JSON files found: {found}). "
                    "Correct the dataset's `annotations`."
                )
            if not (images := layout.locate(file)):
                raise self._no_images(file)
            parts[split] = Part(file, images)
        return parts

    def _found(self, layout: Layout, notes: list[str]) -> dict[str, Part]:
        files = [file for path in layout.annotation_files() if (file := read_annotations(path))]
        if not files:
            raise InputError(
                f"{self.path} has no JSON file with a list of `images`. Export the annotations "
                "in the COCO format, and put them in this folder with the images."
            )
        if any(file.labelled and layout.split_of(file.path) for file in files):
            for file in (file for file in files if not layout.split_of(file.path)):
                notes.append(f"Skipped {self._shown(file.path)}, whose name tells no split.")
            files = [file for file in files if layout.split_of(file.path)]
        parts: dict[str, Part] = {}
        for file in files:
            split = layout.split_of(file.path) or "train"
            split = split if file.labelled else "unlabelled"
            if not (images := layout.locate(file)):
                notes.append(f"Skipped {self._shown(file.path)}, whose images are not here.")
            elif split in parts:
                first, second = (self._shown(each.path) for each in (parts[split].file, file))
                chosen = {layout.split_of(each.path) or split: each.path for each in files[::-1]}
                example = ", ".join(f"{key}: {self._shown(chosen[key])}" for key in sorted(chosen))
                raise InputError(
                    f"{self.path} has both {first} and {second} for the split `{split}`. Choose "
                    f"with the dataset's `annotations`, as in `annotations: {{{example}}}`."
                )
            else:
                parts[split] = Part(file, images)
        if not parts:
            raise self._no_images(files[0])
        return parts

    def _sources(self, split: str, part: Part, classes: list[str]) -> Iterator[ImageSource]:
        entries = zip(part.images, part.file.images, part.file.by_image(classes), strict=True)
        for path, listed, annotations in entries:
            group = _ROBOFLOW_COPY.sub("", name := self._shown(path))
            yield ImageSource(
                path, name, split, group=group, listed=listed, annotations=annotations
            )

    def _carve_test(self, sources: list[ImageSource]) -> list[ImageSource]:
        training = [source for source in sources if source.split == "train"]
        held = hold_out_groups(
            [source.group for source in training],
            [not source.annotations.crowds.all() for source in training],
            self.settings.test_fraction,
            "test",
        )
        for number in np.flatnonzero(held):
            training[number] = replace(training[number], split="test")
        return training + sources[len(training) :]

    def _no_images(self, file: AnnotationFile) -> InputError:
        example = f", such as {file.images[0].file_name}" if file.images else ""
        return InputError(
            f"{self.path / (self.settings.images or '')} holds none of the images of {file.path}"
            f"{example}. Nothing is fetched from elsewhere: copy them into the dataset's folder."
        )

    def _shown(self, path: Path) -> str:
        return "/".join(path.parts[len(self.path.parts) :])


def _repeated_images(sources: list[ImageSource], parts: dict[str, Part]) -> list[Repair]:
    """Refuses two entries that found one file but describe different pictures."""
    seen: dict[Path, ImageSource] = {}
    repeats = []
    for source in sources:
        if (first := seen.setdefault(source.path, source)) is source:
            continue
        if first.split == source.split and first.listed.file_name == source.listed.file_name:
            repeats.append(Repair("Images listed again under another id", source.name))
        elif first.split == source.split or not np.array_equal(
            first.annotations.boxes, source.annotations.boxes
        ):
            one, other = (
                f"{each.listed.file_name} of {parts[each.split].file.path.name}"
                for each in (first, source)
            )
            raise InputError(
                f"{source.path} is the only match for both {one} and {other}, which describe "
                "different images. Add the missing images, or remove their entries or their file."
            )
    return repeats


def _frame(header: Header, listed: Size | None) -> tuple[Size, bool, str]:
    """The size that the boxes refer to, whether the file must be turned, and what to report."""
    stored, on_its_side = header.size, header.orientation >= 5
    if listed and listed != stored:
        if _same_shape(stored, listed):
            return listed, False, "Images of another scale than is listed, whose boxes follow suit"
        if on_its_side and _same_shape((stored[1], stored[0]), listed):
            return listed, True, "Images turned as their EXIF data says, to fit their listed size"
        return stored, False, "Images of another shape than is listed, whose boxes may be wrong"
    if header.orientation != 1:
        return stored, False, "Images left as stored, though their EXIF data asks for a turn"
    return stored, False, ""


def _same_shape(first: Size, second: Size) -> bool:
    return math.isclose(first[0] * second[1], first[1] * second[0], rel_tol=0.02)
