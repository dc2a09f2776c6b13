"""What `pointflow.load` returns."""

from collections.abc import Collection
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from pointflow.data.formats import Cloud, read
from pointflow.errors import InputError
from pointflow.training.model_folder import SavedModel
from pointflow.training.team import default_device


class Predictor:
    def __init__(self, folder: Path, seed: int | None, allow: Collection[str]) -> None:
        saved = SavedModel(folder, allow)
        runs = {run.seed: run for run in saved.card.runs}
        if seed is not None and seed not in runs:
            raise InputError(f"{folder} has no seed {seed}. Choose from {list(runs)}.")
        run = saved.card.runs[0] if seed is None else runs[seed]
        self.device = default_device()
        self.task = saved.task(run)
        self.model = saved.model(run).to(self.device)

    @torch.no_grad()
    def predict(self, source: Any, **options: Any) -> Any:
        """Takes a file, or what `pointflow.read` returned. The options are the task's."""
        name = str(source) if isinstance(source, str | PathLike) else "The input"
        return self.task.predict(
            self.model, self.task.read(source, _as_cloud), name, self.device, **options
        )


def _as_cloud(source: Any) -> Cloud:
    if isinstance(source, Cloud):
        return source
    if not isinstance(source, str | PathLike):
        raise InputError(
            f"predict takes a path or a Cloud, not {type(source).__name__}. For an (N, 3) "
            "array, pass pointflow.data.formats.Cloud(array)."
        )
    return read(Path(source))
