"""What `pointflow.load` returns."""

import inspect
import tempfile
from collections.abc import Collection
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from pointflow.config.settings import suggest
from pointflow.data.formats import Cloud, read
from pointflow.errors import InputError
from pointflow.prediction.scans import Scan
from pointflow.tasks.segmentation import Segmentation
from pointflow.training.model_folder import SavedModel
from pointflow.training.team import default_device

_COMMON_ARGUMENTS = 4  # of a task's `predict`: the model, the sample, its name and the device


class Predictor:
    def __init__(self, folder: Path, seed: int | None, allow: Collection[str]) -> None:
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


def _as_cloud(source: Any) -> Cloud:
    if isinstance(source, Cloud):
        return source
    if not isinstance(source, str | PathLike):
        raise InputError(
            f"predict takes a path or a Cloud, not {type(source).__name__}. For an (N, 3) "
            "array, pass pointflow.data.formats.Cloud(array)."
        )
    return read(Path(source))
