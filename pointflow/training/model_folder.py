"""A model folder: model.json, and a safetensors file for each seed."""

import hashlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Self

import safetensors.torch
from torch import nn

from pointflow.config.components import users_classes
from pointflow.config.experiments import Experiment
from pointflow.config.project import Project
from pointflow.config.tasks import parse_experiment
from pointflow.errors import InputError
from pointflow.records import ModelCard, Run
from pointflow.storage import file_digest, whole_folder
from pointflow.tasks.task import Task, Weights


def write_model(folder: Path, card: ModelCard, trained: Sequence[tuple[Run, bytes]]) -> None:
    with whole_folder(folder) as partial:
        runs = []
        for run, weights in trained:
            (partial / run.weights_file).write_bytes(weights)
            digest = hashlib.sha256(weights).hexdigest()
            runs.append(run.model_copy(update={"weights_sha256": digest}))
        card.model_copy(update={"runs": runs}).write(partial)


class SavedModel:
    def __init__(self, folder: Path, allow: Collection[str] = ()) -> None:
        """`allow` names the `package.module:Class` classes that the folder may have us import."""
        self.folder = folder
        self.card = ModelCard.read(folder)
        if unknown := [
            each for each in users_classes(self.card.settings["model"]) if each not in [*allow]
        ]:
            raise InputError(
                f"{folder} would import and run {' and '.join(unknown)}. If you trust it, pass "
                f"{' '.join(f'--allow {each}' for each in unknown)}, "
                f"or open it with pointflow.load(..., allow={unknown!r})."
            )
        self.experiment: Experiment = parse_experiment(self.card.settings, self.card.name)
        for run in self.card.runs:
            path = folder / run.weights_file
            if not path.is_file() or file_digest(path) != run.weights_sha256:
                raise InputError(
                    f"{path} is missing or damaged. Restore it with "
                    f"`dvc checkout --force {folder}`, or train it again."
                )

    @classmethod
    def of(cls, project: Project, name: str) -> Self:
        """An experiment's model, with the `evaluate` settings that params.yaml has now."""
        present: Experiment = project.params.find("experiments", name)
        saved = cls(project.model(name), allow=users_classes(present.model))
        saved.experiment = saved.experiment.model_copy(update={"evaluate": present.evaluate})
        return saved

    @property
    def digest(self) -> str:
        return self.card.digest

    def task(self, run: Run) -> Task:
        facts = self.card.facts | run.facts
        return self.experiment.implementation.load()(self.experiment, facts)

    def weights(self, run: Run) -> Weights:
        return safetensors.torch.load_file(self.folder / run.weights_file)

    def model(self, run: Run) -> nn.Module:
        model = self.task(run).build_model()
        try:
            model.load_state_dict(self.weights(run))
        except RuntimeError as error:
            raise InputError(
                f"The weights in {self.folder} do not fit the model's present code. "
                f"Train it again, or go back to the code that made it. {error}"
            ) from None
        return model.eval()
