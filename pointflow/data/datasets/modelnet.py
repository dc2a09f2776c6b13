"""ModelNet10 and ModelNet40, in any of their three releases."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from pointflow.config.datasets import ModelNetSettings
from pointflow.data import formats
from pointflow.data.datasets import Source, Survey
from pointflow.data.datasets.shape_folders import ShapeFolders
from pointflow.data.shards import Row
from pointflow.errors import InputError

_SPLITS = ("train", "test")
_INCOMPLETE = "The download may be incomplete: unpack it again."


class ModelNet(ShapeFolders):
    """The meshes are plain shape folders. The two sampled releases have lists, and y up."""

    def __init__(self, path: Path, **options: Any) -> None:
        settings = ModelNetSettings(**options)
        super().__init__(path, **settings.resolved("classes"))
        self.class_count = settings.classes
        self.is_hdf5 = any(path.glob("*.h5"))
        self.is_resampled = any(path.glob("modelnet[14]0_t*.txt"))

    def survey(self) -> Survey:
        if self.is_hdf5:
            survey = self._survey_hdf5()
        elif self.is_resampled:
            survey = self._survey_resampled()
        else:
            survey = super().survey()
        if self.class_count not in (None, len(survey.classes)):
            raise InputError(
                f"{self.path} has {len(survey.classes)} classes, not {self.class_count}. "
                "Only the resampled release holds both ModelNets: remove `classes`."
            )
        return survey

    def rows(self, source: Source) -> Iterable[Row]:
        if self.is_hdf5:
            return self._hdf5_rows(source)
        if self.is_resampled:
            return [self._resampled_row(source)]
        return super().rows(source)

    def companions(self, source: Source) -> list[Path] | None:
        return [self.path / "shape_names.txt"] if self.is_hdf5 else []

    def _survey_hdf5(self) -> Survey:
        sources = []
        for split in _SPLITS:
            # The lists hold paths from their authors' working folder.
            names = [PurePosixPath(line).name for line in self._lines(f"{split}_files.txt")]
            sources += [Source(self.path / name, name, split) for name in names]
        return self.describe(sources, self._lines("shape_names.txt"), [])

    def _hdf5_rows(self, source: Source) -> Iterator[Row]:
        import h5py

        keys = ["data", "label", *(["normal"] if self.settings.normals else [])]
        try:
            with h5py.File(source.path) as file:
                if missing := [key for key in keys if key not in file]:
                    raise InputError(
                        f"{source.path} has no `{missing[0]}` (found: {', '.join(file)}). "
                        "Some mirrors leave out the normals: use another, or do without them."
                    )
                xyz, labels, *normals = (file[key][()] for key in keys)
        except OSError as error:
            raise InputError(f"{source.path} cannot be read: {error}. {_INCOMPLETE}") from None
        classes = len(self._lines("shape_names.txt"))
        if xyz.ndim != 3 or xyz.shape[2] != 3 or labels.size != len(xyz):
            raise InputError(
                f"{source.path} has data of shape {xyz.shape} and {labels.size} labels. "
                "It should hold shapes x points x 3, and one label for each shape."
            )
        for index, label in enumerate(labels.reshape(-1).tolist()):
            shape = replace(source, name=f"{source.name}[{index}]", label=int(label))
            if not 0 <= label < classes:
                raise InputError(
                    f"{self.path / shape.name} has the label {label}, "
                    f"but shape_names.txt lists {classes} classes. {_INCOMPLETE}"
                )
            attributes = {"normal": normals[0][index]} if normals else {}
            cloud = formats.Cloud(xyz[index].astype(np.float64), attributes)
            yield self.row(shape, cloud, up="y", shuffled=True)

    def _survey_resampled(self) -> Survey:
        count = self.class_count or (40 if any(self.path.glob("modelnet40_t*.txt")) else 10)
        ids = [(id_, s) for s in _SPLITS for id_ in self._lines(f"modelnet{count}_{s}.txt")]
        # Labels are alphabetical, so the list of names, whose own name varies, is not needed.
        classes = sorted({id_.rpartition("_")[0] for id_, _ in ids})
        sources = []
        for id_, split in ids:
            class_name = id_.rpartition("_")[0]
            name = f"{class_name}/{id_}.txt"
            sources.append(Source(self.path / name, name, split, classes.index(class_name)))
        return self.describe(sources, classes, [])

    def _resampled_row(self, source: Source) -> Row:
        cloud = formats.read(source.path)
        if len(cloud.attributes) == 3:
            normal = np.column_stack(list(cloud.attributes.values()))
            cloud = formats.Cloud(cloud.xyz, {"normal": normal})
        return self.row(source, cloud, up="y", shuffled=True)

    def _lines(self, name: str) -> list[str]:
        path = self.path / name
        if not path.is_file():
            raise InputError(f"{path} is missing. {_INCOMPLETE}")
        text = path.read_text("utf-8-sig", errors="replace")
        return [line.strip() for line in text.splitlines() if line.strip()]
