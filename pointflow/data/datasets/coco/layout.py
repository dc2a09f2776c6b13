"""Finds a dataset's annotation files, what split each is, and where its images lie."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import unquote, urlsplit

from pointflow.data.datasets.coco.annotation_file import AnnotationFile
from pointflow.data.datasets.folders import SPLIT_FOLDERS, walk
from pointflow.errors import InputError

Parts = tuple[str, ...]

_VOTERS = 64  # images that decide which folder a file's names start from


class Layout:
    """Names are only ever looked up among the files of `root`, so none can reach beyond it."""

    def __init__(self, root: Path, images: str | None) -> None:
        self.root, self.files = root, list(walk(root))
        self.within = _plain(Path(images or "").parts)
        self._by_parts: dict[Parts, list[Path]] = defaultdict(list)
        self._by_name: dict[str, list[Parts]] = defaultdict(list)
        for path in self.files:
            if (parts := self._parts(path))[: len(self.within)] == self.within:
                self._by_parts[parts].append(path)
                self._by_name[parts[-1]].append(parts)

    def annotation_files(self) -> list[Path]:
        """The JSON files that may hold boxes, or list images to be labelled."""
        found = [path for path in self.files if path.suffix.lower() == ".json"]
        if any(path.name.lower().startswith("instances") for path in found):
            other_tasks = ("captions", "person_keypoints", "panoptic", "stuff")
            found = [path for path in found if not path.name.lower().startswith(other_tasks)]
        # COCO's server scores test-dev, which is half of the test images.
        covered = {path.name.replace("test-dev", "test") for path in found if "-dev" in path.name}
        return [path for path in found if path.name not in covered or "-dev" in path.name]

    def split_of(self, path: Path) -> str | None:
        return _split_in(self._parts(path))

    def locate(self, file: AnnotationFile) -> list[Path] | None:
        """Each image's file, or None if there is none of them.

        One rule must find them all, so that a missing image never takes a namesake's place.
        """
        names = [_name_parts(image.file_name) for image in file.images]
        if not (rule := self._rule(file, names)):
            return None
        folder, dropped = rule
        found = [self._find(folder, name[dropped:]) for name in names]
        if missing := [each for each, path in zip(file.images, found, strict=True) if not path]:
            raise InputError(
                f"{self.root.joinpath(*folder)} lacks {len(missing):,} of the {len(found):,} "
                f"images of {file.path}, such as {missing[0].file_name}. Nothing is fetched from "
                "elsewhere: copy them there, or remove them from the file."
            )
        return [path for path in found if path]

    def _rule(self, file: AnnotationFile, names: list[Parts]) -> tuple[Parts, int] | None:
        """The folder that the names start from, and how many of their leading parts to drop."""
        votes: dict[tuple[Parts, int], set[Parts]] = defaultdict(set)  # the files each finds
        for name in map(_plain, names[:: len(names) // _VOTERS + 1]):
            for parts in set(self._by_name.get(name[-1], ())):
                for dropped in (*range(len(name)), -1):  # -1 keeps only the last
                    if parts[-len(tail := name[dropped:]) :] == tail:
                        votes[parts[: -len(tail)], dropped].add(parts)
        home, split = self._parts(file.path.parent), self.split_of(file.path)

        def merit(rule: tuple[Parts, int]) -> tuple[bool, int, bool, float, bool]:
            folder, dropped = rule
            named = _split_in(folder)
            fidelity = -dropped if dropped >= 0 else -float("inf")
            # Another split's folder comes last, however many namesakes it holds.
            foreign = bool(split and named and named != split)
            own = bool(split) and named == split
            return not foreign, len(votes[rule]), own, fidelity, folder[: len(home)] == home

        ranked = sorted(votes, key=merit, reverse=True)
        if len(ranked) > 1 and merit(ranked[0]) == merit(ranked[1]):
            first, second = sorted(self.root.joinpath(*folder) for folder, _ in ranked[:2])
            raise InputError(
                f"The images of {file.path} could be those in {first} or those in {second}. "
                "Set the dataset's `images` to the right folder."
            )
        return ranked[0] if ranked else None

    def _find(self, folder: Parts, name: Parts) -> Path | None:
        """Letter case counts only between files that differ in nothing else."""
        paths = self._by_parts.get(folder + _plain(name), [])
        if len(paths) > 1:
            paths = [path for path in paths if path.parts[-len(name) :] == name]
        return paths[0] if len(paths) == 1 else None

    def _parts(self, path: Path) -> Parts:
        return _plain(path.parts[len(self.root.parts) :])


def _name_parts(file_name: str) -> Parts:
    if re.match(r"\w+://", file_name):
        file_name = unquote(urlsplit(file_name).path)
    return tuple(part for part in re.split(r"[/\\]", file_name) if part not in ("", ".")) or ("",)


def _plain(parts: Iterable[str]) -> Parts:
    """As Windows and macOS compare names."""
    return tuple(unicodedata.normalize("NFC", part).lower() for part in parts)


def _split_in(parts: Parts) -> str | None:
    """The split that a path's last telling word names, as in `instances_val2017.json`."""
    words = re.findall("[a-z]+", " ".join(parts))
    return next((SPLIT_FOLDERS[word] for word in reversed(words) if word in SPLIT_FOLDERS), None)
