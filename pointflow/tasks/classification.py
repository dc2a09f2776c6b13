"""One class for each shape."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pointflow.config.experiments import ClassificationExperiment, Experiment
from pointflow.data.augment import augment, vote
from pointflow.data.clouds import Clouds
from pointflow.data.shapes import Shape, to_shape
from pointflow.data.shards import Shards
from pointflow.data.splits import hold_out
from pointflow.records import Facts, Metrics
from pointflow.tasks.figures import Bars, Confusion, Figure
from pointflow.tasks.labelling import Labelled, Labelling, logits_and_penalty, several_classes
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
        manifest, first = shards.manifest, shards[0]
        return {
            "classes": several_classes(shards, "Check that `path` is the folder of class folders."),
            "features": manifest.features,
            "feature_width": sum(first[name][0].size for name in manifest.features),
            "points": manifest.facts.get("points", len(first["xyz"])),
            "up": manifest.facts.get("up", "z"),
        }

    def model_arguments(self) -> dict[str, Any]:
        return {"classes": len(self.classes), "features": self.facts["feature_width"]}

    def split(self, shards: Shards) -> tuple[np.ndarray, np.ndarray]:
        training, given = shards.rows("train"), shards.rows("validation")
        if len(given):
            return training, given
        names, labels = (shards.column(key)[training].tolist() for key in ("name", "label"))
        held = hold_out(names, labels, self.experiment.train.validation, "validation")
        return training[~held], training[held]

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
        confusion = self.confusion(labels.numpy(), logits.argmax(dim=1).numpy())
        losses = [cross_entropy(logits / each, labels, reduction="sum") for each in _TEMPERATURES]
        return {"confusion": confusion, "loss_by_temperature": torch.stack(losses).numpy()}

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
        facts = self.facts
        shape = to_shape(cloud, name, facts["points"], "normal" in facts["features"], facts["up"])
        logits = self._logits(model, [shape], 1, device)[0] / facts.get("temperature", 1.0)
        probabilities = dict(zip(self.classes, logits.softmax(dim=0).tolist(), strict=True))
        label = max(probabilities, key=probabilities.__getitem__)
        return Prediction(label, probabilities[label], probabilities)

    def _read(self, shards: Shards, samples: np.ndarray) -> tuple[list[Shape], Tensor]:
        rows = [shards[sample] for sample in samples]
        shapes = [{key: row[key] for key in ("xyz", *self.facts["features"])} for row in rows]
        return shapes, torch.tensor([row["label"] for row in rows])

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
