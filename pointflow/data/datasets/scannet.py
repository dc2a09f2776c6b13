"""ScanNet v2, for segmentation."""

from pathlib import Path
from typing import Any

import numpy as np

from pointflow.config.datasets import ScanNetSettings
from pointflow.data import formats
from pointflow.data.datasets import Source, Survey
from pointflow.data.datasets.scannet_release import (
    NYU40_IDS,
    Release,
    beside,
    check_vertices,
    note_unlisted,
    object_files,
)
from pointflow.data.datasets.scenes import Scenes
from pointflow.data.repairs import Repair
from pointflow.errors import InputError

_LAST_ID = 40
_LABELS = "_vh_clean_2.labels.ply"


class ScanNet(Scenes):
    def __init__(self, path: Path, **options: Any) -> None:
        self.settings, self.release = ScanNetSettings(**options), Release(path)
        super().__init__(path, self.settings)

    def survey(self) -> Survey:
        splits, notes = ["train", "test"], []
        if (self.path / "scans_test").is_dir():
            splits.append("unlabelled")
        else:
            notes.append("There is no scans_test folder, so nothing to submit.")
        sources = self.release.sources(splits, self.release.mesh, self._label_files)
        notes += note_unlisted((path.name for path in self.path.glob("scans*/scene*")), sources)
        return self.describe(sources, NYU40_IDS, notes)

    def companions(self, source: Source) -> list[Path]:
        return [*self._label_files(source), *self.release.label_maps()]

    def read(
        self, source: Source, repairs: list[Repair]
    ) -> tuple[formats.Cloud, np.ndarray | None]:
        cloud = formats.read(source.path)
        if not (files := self._label_files(source)):
            return cloud, None
        if len(files) == 1:
            ids = _mesh_ids(*files)
        else:
            owners, object_ids = self.release.objects(source, repairs)
            ids = np.append(object_ids, 0)[owners]
        check_vertices(files[0], len(ids), source, len(cloud.xyz))
        if wild := int(((ids < 0) | (ids > _LAST_ID)).sum()):
            repairs.append(Repair("Vertices ignored for an id outside NYU40", source.name, wild))
        labels = np.full(len(ids), -1, np.int16)
        for index, code in enumerate(NYU40_IDS.values()):
            labels[ids == code] = index
        return cloud, labels

    def _label_files(self, source: Source) -> list[Path]:
        """The labels mesh, or the segments and their objects."""
        if source.split == "unlabelled":
            return []
        mesh, parts = beside(source, _LABELS), object_files(source)
        choice = self.settings.labels
        if choice == "auto":
            choice = "segments" if not mesh.exists() and any(map(Path.exists, parts)) else "mesh"
        return [mesh] if choice == "mesh" else parts


def _mesh_ids(file: Path) -> np.ndarray:
    attributes = formats.read(file).attributes
    if "label" not in attributes:
        raise InputError(f"{file} has no `label` property. Download it again.")
    return attributes["label"]
