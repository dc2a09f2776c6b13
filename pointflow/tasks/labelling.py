"""What classification and segmentation share: named classes, and a model that gives logits."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pointflow.data.clouds import Clouds
from pointflow.data.shards import Shards
from pointflow.errors import InputError
from pointflow.records import Facts
from pointflow.tasks.inheriting import Change, carry_over, load_fitting
from pointflow.tasks.task import Task, Weights


class Labelled(NamedTuple):
    clouds: Clouds
    labels: Tensor  # of each cloud, or of each point

    def to(self, device: torch.device) -> "Labelled":
        return Labelled(self.clouds.to(device), self.labels.to(device, non_blocking=True))


class Labelling(Task):
    @property
    def classes(self) -> list[str]:
        return self.facts["classes"]

    def inherit(self, model: nn.Module, weights: Weights, parent: Facts) -> None:
        """Keeps what the parent knew of each class and each input that has the same name."""
        old, new = self.input_columns(parent), self.input_columns(self.facts)
        if not self.experiment.train.epochs:
            known = {name.casefold() for name in parent["classes"]}
            self.check_untrained([name for name in self.classes if name.casefold() not in known])
            if missing := [name for name in old if name not in new]:
                raise InputError(
                    f"{self.experiment.origin} needs the input `{missing[0].rpartition(' ')[0]}`. "
                    "Give this experiment that input, or raise train.epochs to learn without it."
                )
        changes = [
            *Change.between(parent["classes"], self.classes, self.model_with_another_class, False),
            *Change.between(old, new, lambda: self.build_model(features=len(new) + 1), True),
        ]
        load_fitting(model, carry_over(weights, model, changes), self.experiment.origin)

    def input_columns(self, facts: Facts) -> list[str]:
        """A name and a number for each of the `features` of a model with these facts."""
        return []

    def model_with_another_class(self) -> nn.Module:
        return self.build_model(classes=len(self.classes) + 1)

    def check_untrained(self, unknown: list[str]) -> None:
        """Refuses a follow-up with no epochs, if its parent's not knowing these would spoil it."""
        if unknown:  # Through the softmax, it would disturb the others too.
            raise InputError(
                f"{self.experiment.origin} has not learnt `{unknown[0]}`. Raise train.epochs, or "
                "give the dataset only classes that it knows."
            )

    def confusion(self, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Counts by (true, predicted) class. A true label of -1 is left out."""
        count, known = len(self.classes), truth >= 0
        pairs = truth[known].astype(np.int64) * count + predicted[known]
        return np.bincount(pairs, minlength=count**2).reshape(count, count)


def columns_of(widths: Iterable[tuple[str, int]]) -> list[str]:
    return [f"{name} {number}" for name, width in widths for number in range(width)]


def several_classes(shards: Shards, mend: str) -> list[str]:
    if len(classes := shards.manifest.classes) < 2:
        raise InputError(f"{shards.folder} has only the classes {classes}, and needs two. {mend}")
    return classes


def logits_and_penalty(model: nn.Module, clouds: Clouds) -> tuple[Tensor, Tensor | None]:
    """The penalty is each cloud's, if the model has a regulariser."""
    output = model(clouds)
    return output if isinstance(output, tuple) else (output, None)
