"""What `pointflow.load` returns."""

import inspect
import tempfile
from collections.abc import Collection
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pointflow.config.settings import suggest
from pointflow.data.formats import Cloud, read
from pointflow.errors import InputError
from pointflow.prediction.scans import Scan
from pointflow.records import ModelCard
from pointflow.tasks.segmentation import Segmentation
from pointflow.training.model_folder import SavedModel
from pointflow.training.team import default_device

_COMMON_ARGUMENTS = 4  # of a task's `predict`: the model, the sample, its name and the device


class Predictor:
    def __init__(self, folder: Path, seed: int | None, allow: Collection[str]) -> None:
        _check_folder(folder)
        saved = SavedModel(folder, allow)
        runs = {run.seed: run for run in saved.card.runs}
        if seed is not None and seed not in runs:
            raise InputError(f"{folder} has no seed {seed}. Choose from {list(runs)}.")
        self.card = saved.card
        self.run = saved.card.runs[0] if seed is None else runs[seed]
        self.device = default_device()
        self.task = saved.task(self.run)
        self.model = saved.model(self.run).to(self.device)

    @property
    def options(self) -> list[str]:
        """The keyword arguments that `predict` takes."""
        return list(inspect.signature(self.task.predict).parameters)[_COMMON_ARGUMENTS:]

    def check_options(self, given: Collection[str]) -> None:
        for option in set(given) - set(self.options):
            mend = suggest(option, self.options) if self.options else "It has none."
            raise InputError(
                f"A {self.task.experiment.task} model has no option `{option}`. {mend}"
            )

    @torch.no_grad()
    def predict(self, source: Any, **options: Any) -> Any:
        """Takes a file, or what `pointflow.read` returned. The options are the task's."""
        self.check_options(options)
        is_path = isinstance(source, str | PathLike)
        name = str(source) if is_path else "The input"
        if isinstance(self.task, Segmentation):
            scan = Scan(Path(source) if is_path else _as_cloud(source), name)
            parts = scan.label(self.task, self.model, self.device, Path(tempfile.gettempdir()))
            return self.task.collect(parts, scan.size)
        sample = self.task.read(source, _as_cloud)
        return self.task.predict(self.model, sample, name, self.device, **options)


def _check_folder(folder: Path) -> None:
    """Near misses, for which the advice to train the model would be wrong."""
    for meant in (folder, folder / "model", folder.parent):
        if (meant / ModelCard.file_name).is_file():
            if meant != folder:
                raise InputError(f"{folder} is not a model folder. Did you mean {meant}?")
            return
    if folder.is_file():
        raise InputError(f"{folder} is a file. Name a model folder first, as runs/first/model.")


def _as_cloud(source: Any) -> Cloud:
    if isinstance(source, Cloud):
        return _checked(source)
    if not isinstance(source, str | PathLike):
        raise InputError(
            f"predict takes a path or a Cloud, not {type(source).__name__}. For an (N, 3) "
            "array, pass pointflow.data.formats.Cloud(array)."
        )
    return read(Path(source))


def _checked(cloud: Cloud) -> Cloud:
    """One that a user has made, with its names in lower case as a file's would be."""
    xyz = np.asarray(cloud.xyz)
    if xyz.shape[1:] != (3,) or xyz.dtype.kind not in "iuf":
        raise InputError(
            f"A Cloud's xyz must be (N, 3) numbers, not {xyz.dtype} of shape {xyz.shape}. "
            "Put any other columns in its `attributes`."
        )
    attributes = {name.lower(): np.asarray(each) for name, each in cloud.attributes.items()}
    for name, values in attributes.items():
        if values.shape[:1] != (len(xyz),):
            raise InputError(
                f"The Cloud's `{name}` has shape {values.shape}. "
                f"Give it a row for each of the {len(xyz):,} points."
            )
    return replace(cloud, xyz=xyz.astype(np.float64, copy=False), attributes=attributes)
