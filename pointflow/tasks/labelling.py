"""What classification and segmentation share: named classes, and a model that gives logits."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pointflow.data.clouds import Clouds
from pointflow.data.shards import Shards
from pointflow.errors import InputError
from pointflow.records import Facts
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
        own = model.state_dict()
        if parent["classes"] != self.classes:
            # Whatever changes shape with the number of classes starts afresh.
            wider = self.build_model(classes=len(self.classes) + 1).state_dict()
            weights = weights | {key: own[key] for key in own if own[key].shape != wider[key].shape}
        load_fitting(model, weights, self.experiment.parent)

    def confusion(self, truth: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Counts by (true, predicted) class. A true label of -1 is left out."""
        count, known = len(self.classes), truth >= 0
        pairs = truth[known].astype(np.int64) * count + predicted[known]
        return np.bincount(pairs, minlength=count**2).reshape(count, count)


def load_fitting(model: nn.Module, weights: Weights, parent: str | None) -> None:
    own = model.state_dict()
    for key in sorted(own.keys() | weights.keys()):
        if key not in own or key not in weights or own[key].shape != weights[key].shape:
            raise InputError(
                f"The weights of {parent} do not fit this model, at {key}. "
                "A follow-up needs its parent's widths, depths and input features."
            )
    model.load_state_dict(weights)


def several_classes(shards: Shards, mend: str) -> list[str]:
    if len(classes := shards.manifest.classes) < 2:
        raise InputError(f"{shards.folder} has only the classes {classes}, and needs two. {mend}")
    return classes


def logits_and_penalty(model: nn.Module, clouds: Clouds) -> tuple[Tensor, Tensor | None]:
    """The penalty is each cloud's, if the model has a regulariser."""
    output = model(clouds)
    return output if isinstance(output, tuple) else (output, None)
