"""One class for each shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pointflow.config.classes import namesakes
from pointflow.config.experiments import ClassificationExperiment, Experiment
from pointflow.config.settings import suggest
from pointflow.data.augment import augment, vote
from pointflow.data.clouds import Clouds
from pointflow.data.shapes import Shape, completed, to_shape
from pointflow.data.shards import Shards
from pointflow.data.splits import hold_out
from pointflow.errors import InputError
from pointflow.records import Facts, Metrics
from pointflow.tasks.examples import SHOWN_SHAPES, Example, Worst, shape_example
from pointflow.tasks.figures import Bars, Confusion, Figure
from pointflow.tasks.labelling import (
    Labelled,
    Labelling,
    columns_of,
    logits_and_penalty,
    several_classes,
)
from pointflow.tasks.task import Tally, Term

if TYPE_CHECKING:
    from pointflow.data.formats import Cloud

# Bounded below, since a small validation set with no mistake in it asks for certainty.
_TEMPERATURES = np.geomspace(0.5, 4, 13)


@dataclass(frozen=True)
class Prediction:
    label: str
    confidence: float
    probabilities: dict[str, float]


class Classification(Labelling):
    headline = "accuracy"
    experiment: ClassificationExperiment

    @classmethod
    def prepare(cls, experiment: Experiment, shards: Shards) -> Facts:
        assert isinstance(experiment, ClassificationExperiment)
        manifest, first = shards.manifest, shards[0]
        classes = several_classes(shards, "Check that `path` is the folder of class folders.")
        left_out = find_classes(experiment.leave_out, shards, "leave_out")
        if len(classes) - len(left_out) < 2:
            raise InputError(f"`leave_out` must leave two of the classes of {shards.folder}.")
        return {
            "classes": [name for name in classes if name not in left_out],
            "features": manifest.features,
            "feature_width": sum(first[name][0].size for name in manifest.features),
            "points": manifest.facts.get("points", len(first["xyz"])),
            "up": manifest.facts.get("up", "z"),
        }

    def model_arguments(self) -> dict[str, Any]:
        return {"classes": len(self.classes), "features": self.facts["feature_width"]}

    def input_columns(self, facts: Facts) -> list[str]:
        return columns_of([(" and ".join(facts["features"]), facts["feature_width"])])

    def split(self, shards: Shards) -> tuple[np.ndarray, np.ndarray]:
        return split_rows(shards, self.classes, self.experiment.train.validation)

    def test_samples(self, shards: Shards) -> np.ndarray:
        return rows_of(shards, self.classes, "test")

    def batch(
        self, shards: Shards, samples: np.ndarray, randoms: Sequence[np.random.Generator]
    ) -> Labelled:
        shapes, labels = self._read(shards, samples)
        settings = self.experiment.augment
        shapes = [augment(*each, settings) for each in zip(shapes, randoms, strict=True)]
        seeds = [int(random.integers(2**32)) for random in randoms]
        return Labelled(Clouds.pack(shapes, self.facts["features"], seeds), labels)

    def loss(self, model: nn.Module, batch: Labelled) -> dict[str, Term]:
        logits, penalty = logits_and_penalty(model, batch.clouds)
        smoothing = self.experiment.loss.label_smoothing
        total = cross_entropy(logits, batch.labels, reduction="sum", label_smoothing=smoothing)
        terms = {"cross_entropy": Term(total, len(logits))}
        return terms if penalty is None else terms | {"penalty": Term(penalty.sum(), len(logits))}

    def counts(self, batch: Labelled) -> dict[str, float]:
        return dict.fromkeys(["cross_entropy", "penalty"], len(batch.labels))

    def tally(
        self,
        model: nn.Module,
        shards: Shards,
        samples: np.ndarray,
        device: torch.device,
        testing: bool,
    ) -> Tally:
        shapes, labels = self._read(shards, samples)
        logits = self._logits(
            model, shapes, self.experiment.evaluate.votes if testing else 1, device
        )
        losses = [cross_entropy(logits / each, labels, reduction="sum") for each in _TEMPERATURES]
        return {
            "confusion": self.confusion(labels.numpy(), logits.argmax(dim=1).numpy()),
            "loss_by_temperature": torch.stack(losses).numpy(),
            "worst": worst_shapes(samples, logits, labels),
        }

    def metrics(self, tally: Tally) -> Metrics:
        recalls = [scores["accuracy"] for scores in self.per_class(tally).values()]
        return {
            "accuracy": float(tally["confusion"].trace() / tally["confusion"].sum()),
            "mean_class_accuracy": float(np.mean(recalls)),
        }

    def per_class(self, tally: Tally) -> dict[str, Metrics]:
        """A class with no sample to score is left out."""
        correct, totals = tally["confusion"].diagonal(), tally["confusion"].sum(axis=1)
        return {
            name: {"accuracy": float(hits / total), "samples": int(total)}
            for name, hits, total in zip(self.classes, correct, totals, strict=True)
            if total
        }

    def figures(self, tally: Tally) -> dict[str, Figure]:
        recalls = {name: scores["accuracy"] for name, scores in self.per_class(tally).items()}
        return {
            "confusion": Confusion("Confusion matrix", self.classes, tally["confusion"]),
            "per_class": Bars("Accuracy by class", recalls),
        }

    def examples(self, tally: Tally, shards: Shards) -> list[Example]:
        return [
            shape_example(shards[row], self.classes, *labels)
            for row, *labels in tally["worst"].items
        ]

    def scored(self, tally: Tally) -> str:
        return f"{tally['confusion'].sum():,} test samples"

    def protocol(self) -> str:
        inputs = " and ".join(["xyz", *self.facts["features"]])
        votes = self.experiment.evaluate.votes
        views = "rotations" if self.experiment.augment.rotate else "scalings"
        voting = f"vote of {votes} {views}" if votes > 1 else "no voting"
        return f"{self.facts['points']} points, {inputs}, {voting}"

    def calibrate(self, validation: Tally) -> Facts:
        return {"temperature": float(_TEMPERATURES[validation["loss_by_temperature"].argmin()])}

    def predict(
        self, model: nn.Module, cloud: "Cloud", name: str, device: torch.device
    ) -> Prediction:
        facts, shape = self.facts, shape_for(self.facts, cloud, name)
        logits = self._logits(model, [shape], 1, device)[0] / facts.get("temperature", 1.0)
        probabilities = dict(zip(self.classes, logits.softmax(dim=0).tolist(), strict=True))
        label = max(probabilities, key=probabilities.__getitem__)
        return Prediction(label, probabilities[label], probabilities)

    def _read(self, shards: Shards, samples: np.ndarray) -> tuple[list[Shape], Tensor]:
        rows = [shards[sample] for sample in samples]
        shapes = [{key: row[key] for key in ("xyz", *self.facts["features"])} for row in rows]
        names = [shards.manifest.classes[row["label"]] for row in rows]
        return shapes, torch.tensor([self.classes.index(name) for name in names])

    def _logits(
        self, model: nn.Module, shapes: list[Shape], votes: int, device: torch.device
    ) -> Tensor:
        """(B, classes) on the CPU: the mean over `votes` views."""
        ballots = []
        for number in range(votes):
            views = [vote(shape, number, votes, self.experiment.augment) for shape in shapes]
            ballots.append(
                logits_and_penalty(model, Clouds.pack(views, self.facts["features"]).to(device))[0]
            )
        return torch.stack(ballots).mean(dim=0).double().cpu()


def worst_shapes(samples: np.ndarray, scores: Tensor, labels: Tensor) -> Worst:
    """Each with its true and predicted label, by how far the best other class leads the true."""
    rivals = scores.scatter(1, labels[:, None], -torch.inf).amax(dim=1)
    leads = rivals - scores.gather(1, labels[:, None])[:, 0]
    items = zip(samples.tolist(), labels.tolist(), scores.argmax(dim=1).tolist(), strict=True)
    return Worst(SHOWN_SHAPES, zip(leads.tolist(), items, strict=True))


def shape_for(facts: Facts, cloud: "Cloud", name: str) -> Shape:
    """A cloud, prepared as the shapes were on which the classifier with these facts trained."""
    normals = "normal" in facts["features"]
    return to_shape(completed(cloud, normals), name, facts["points"], normals, facts["up"])


def find_classes(names: list[str], shards: Shards, key: str) -> list[str]:
    """The classes that a setting names, as the dataset spells them."""
    classes, found = shards.manifest.classes, []
    for name in names:
        if not (alike := [(name, name)] if name in classes else namesakes([name], classes)):
            raise InputError(
                f"`{key}` names `{name}`, which is no class of {shards.folder}. "
                f"{suggest(name, classes)}"
            )
        found.append(alike[0][1])
    return list(dict.fromkeys(found))


def split_rows(
    shards: Shards, classes: list[str], fraction: float
) -> tuple[np.ndarray, np.ndarray]:
    """The classes' rows to train on, and to validate on."""
    training, given = (rows_of(shards, classes, split) for split in ("train", "validation"))
    if len(given):
        return training, given
    names, labels = (shards.column(key)[training].tolist() for key in ("name", "label"))
    held = hold_out(names, labels, fraction, "validation")
    return training[~held], training[held]


def rows_of(shards: Shards, classes: list[str], split: str) -> np.ndarray:
    rows, wanted = shards.rows(split), np.isin(shards.manifest.classes, classes)
    return rows[wanted[shards.column("label")[rows]]]
