"""The zero-shot task. A sample is a row of a table of features, not of the shards."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from pointflow.config.experiments import Experiment
from pointflow.config.zero_shot import ZeroShotExperiment
from pointflow.data.clouds import Clouds
from pointflow.data.shards import Shards
from pointflow.models.projection import Projector
from pointflow.records import Facts, Metrics
from pointflow.tasks.classification import rows_of, shape_for, split_rows, worst_shapes
from pointflow.tasks.examples import Example, shape_example
from pointflow.tasks.figures import Figure
from pointflow.tasks.inheriting import load_fitting
from pointflow.tasks.task import Rehearsal, Tally, Task, Term, Trial, Weights
from pointflow.tasks.zero_shot import scores, tuning
from pointflow.tasks.zero_shot.candidates import Candidates
from pointflow.tasks.zero_shot.classes import class_facts, open_seen
from pointflow.tasks.zero_shot.features import FeatureStore
from pointflow.tasks.zero_shot.skewness import cosines, histogram, skewness

if TYPE_CHECKING:
    from pointflow.data.formats import Cloud

_REHEARSED = 32


@dataclass(frozen=True)
class Match:
    label: str
    scores: dict[str, float]  # each class's cosine, less β for a seen one


class Described(NamedTuple):
    features: Tensor  # (N, width), normalised
    labels: Tensor  # (N,) rows of `words`
    words: Tensor  # (classes, word width)

    def to(self, device: torch.device) -> "Described":
        return Described(*(each.to(device, non_blocking=True) for each in self))


@dataclass
class _Shared:
    """What all of an experiment's trials and seeds would otherwise open again."""

    store: FeatureStore | None = None
    seen: Shards | None = None
    rows: tuple[np.ndarray, np.ndarray] | None = None


class ZeroShot(Task):
    """In a trial, the fact `held_out` names the seen classes that play the unseen ones."""

    headline = "unseen_accuracy"
    couples_samples = True
    experiment: ZeroShotExperiment

    def __init__(self, experiment: Experiment, facts: Facts) -> None:
        super().__init__(experiment, facts)
        self._shared = _Shared()
        self._tables: dict[bool, tuple[Tensor, Tensor]] = {}  # by `testing`: features and labels
        self.classes, self.seen = facts["classes"], facts["seen"]
        if held_out := facts.get("held_out"):
            kept = [name for name in self.classes[: self.seen] if name not in held_out]
            self.classes, self.seen = [*kept, *held_out], len(kept)

    def with_facts(self, facts: Facts) -> Self:
        task = super().with_facts(facts)
        task._shared = self._shared
        return task

    @cached_property
    def words(self) -> Tensor:
        vectors = dict(zip(self.facts["classes"], self.facts["vectors"], strict=True))
        return torch.tensor([vectors[name] for name in self.classes])

    @property
    def beta(self) -> float:
        fixed = self.experiment.beta
        return self.facts.get("beta", 0.0) if fixed == "auto" else fixed

    @property
    def weight(self) -> float:
        return self.facts.get("weight", self.experiment.loss.skewness[0])

    @property
    def epochs(self) -> int:
        return self.facts.get("epochs", super().epochs)

    @classmethod
    def prepare(cls, experiment: Experiment, shards: Shards) -> Facts:
        assert isinstance(experiment, ZeroShotExperiment)
        return class_facts(experiment, shards)

    def model_arguments(self) -> dict[str, Any]:
        backbone = self.facts["backbone"]
        return {"classes": len(backbone["classes"]), "features": backbone["feature_width"]}

    def build_model(self, **overrides: Any) -> Projector:
        backbone, settings = super().build_model(**overrides), self.experiment
        return Projector(backbone, self.words.shape[1], settings.features, settings.projection)

    def inherit(self, model: Any, weights: Weights, parent: Facts) -> None:
        load_fitting(model.backbone, weights, self.experiment.parent)

    def split(self, shards: Shards) -> tuple[np.ndarray, np.ndarray]:
        """A trial validates on the held-out classes, and on a share of the others' shapes."""
        seen, rows, validating = self._training_rows(shards)
        if "held_out" in self.facts:
            validating |= self._labels(seen, rows).numpy() >= self.seen
        else:
            validating[:] = False
        return np.flatnonzero(~validating), np.flatnonzero(validating)

    def sample_names(self, shards: Shards, samples: np.ndarray) -> list[str]:
        seen, rows, _ = self._training_rows(shards)
        return seen.column("name")[rows[samples]].tolist()

    @property
    def other_datasets(self) -> list[str]:
        return [self.facts["seen_dataset"]]

    def tune(self, trial: Trial, seed: int) -> Facts:
        settings = self.experiment
        if not settings.tunes:
            return {}
        folds = [self.facts["tuning_classes"]]
        if not folds[0]:
            folds = tuning.draw_folds(self.classes[: self.seen], settings.tuning.folds, seed)
        return tuning.choose(trial, folds, settings.loss.skewness) | (
            {} if settings.beta == "auto" else {"beta": settings.beta}
        )

    def choices(self) -> str:
        if not self.experiment.tunes:
            return ""
        epochs = f"{self.epochs} of {self.experiment.train.epochs} epochs"
        return f"skewness weight {self.weight:g}, beta {self.beta:.2f}, {epochs}"

    def adapt(self, model: Any, shards: Shards) -> None:
        seen, rows, _ = self._training_rows(shards)
        features, labels = self._store.features(model, seen, rows), self._labels(seen, rows)
        training = self.split(shards)[0]
        model.fit_normalisation(features[training], labels[training])
        self._keep_table(False, model, features, labels)

    def batch(
        self, shards: Shards, samples: np.ndarray, randoms: Sequence[np.random.Generator]
    ) -> Described:
        features, labels = self._tables[False]
        return Described(features[samples], labels[samples], self.words[: self.seen])

    def loss(self, model: nn.Module, batch: Described) -> dict[str, Term]:
        settings, prototypes = self.experiment.loss, model(batch.words).float()
        distances = (batch.features - prototypes.index_select(0, batch.labels)).square().sum()
        terms = {"distance": Term(distances, len(batch.labels))}
        if max(settings.skewness):  # so that seeds which chose differently have the same curves
            logits = cosines(batch.features, prototypes) / settings.temperature
            terms["skewness"] = Term(self.weight * skewness(histogram(logits, settings.counts)), 1)
        return terms

    def test_samples(self, shards: Shards) -> np.ndarray:
        return np.arange(sum(len(rows) for _, rows in self._test_rows(shards)))

    def tally(
        self, model: Any, shards: Shards, samples: np.ndarray, device: torch.device, testing: bool
    ) -> Tally:
        if testing and True not in self._tables:
            parts = self._test_rows(shards)
            found = [self._store.features(model, where, rows) for where, rows in parts]
            labelled = [self._labels(where, rows) for where, rows in parts]
            self._keep_table(True, model, torch.cat(found), torch.cat(labelled))
        features, labels = self._tables[testing]
        similar = cosines(features[samples], model(self.words.to(device)).cpu())
        labels, unseen = labels[samples], labels[samples] >= self.seen
        worst = worst_shapes(
            samples[unseen.numpy()], similar[unseen, self.seen :], labels[unseen] - self.seen
        )
        tally = scores.count(similar.numpy(), labels.numpy(), self.seen, self.beta)
        return tally | {"worst": worst}

    def metrics(self, tally: Tally) -> Metrics:
        return scores.metrics(tally) | (scores.best_beta(tally) if "held_out" in self.facts else {})

    def per_class(self, tally: Tally) -> dict[str, Metrics]:
        return scores.per_class(tally, self.classes)

    def figures(self, tally: Tally) -> dict[str, Figure]:
        return scores.figures(tally, self.classes)

    def examples(self, tally: Tally, shards: Shards) -> list[Example]:
        """Among the unseen classes alone, as the headline is."""
        (_, seen), (_, rows) = self._test_rows(shards)
        return [
            shape_example(shards[rows[sample - len(seen)]], self.classes[self.seen :], *labels)
            for sample, *labels in tally["worst"].items
        ]

    def rehearsal(self, model: Any, shards: Shards, device: torch.device) -> Rehearsal:
        """The test reads the backbone's features from the store."""
        rows = self._test_rows(shards)[1][1][:_REHEARSED]
        clouds = Clouds.pack([shards[row] for row in rows], shards.manifest.features).to(device)
        return Rehearsal(lambda: (model.extract(clouds), model(self.words.to(device))), len(rows))

    def scored(self, tally: Tally) -> str:
        seen, unseen = (part.sum() for part in np.split(tally["sizes"], [self.seen]))
        return f"{unseen:,} unseen test samples (beside {seen:,} seen ones)"

    def protocol(self) -> str:
        files = " and ".join(Path(file.path).name for file in self.experiment.vectors)
        return (
            f"inductive, {self.seen} seen and {len(self.classes) - self.seen} unseen classes, "
            f"{self.facts['backbone']['points']} points, means over samples, vectors from {files}"
        )

    def predict(
        self,
        model: Any,
        cloud: "Cloud",
        name: str,
        device: torch.device,
        classes: Sequence[str] | Mapping[str, Any] | None = None,
        vectors: Any = None,
    ) -> Match:
        """`classes` maps names to vectors, or lists names: the model's own, or any in `vectors`."""
        given = self._candidates.vectors(classes, vectors)
        names, words = list(given), list(given.values())
        backbone = self.facts["backbone"]
        clouds = Clouds.pack([shape_for(backbone, cloud, name)], backbone["features"])
        feature = model.normalised(model.extract(clouds.to(device)))
        similar = cosines(feature, model(torch.from_numpy(np.array(words)).to(feature)))
        seen = dict(self.experiment.shared(names, self.classes[: self.seen]))
        found = {
            each: cosine - self.beta * (each in seen)
            for each, cosine in zip(names, similar[0].tolist(), strict=True)
        }
        return Match(max(found, key=found.__getitem__), found)

    @cached_property
    def _candidates(self) -> Candidates:
        own = dict(zip(self.classes, self.words.numpy(), strict=True))
        return Candidates(own, self.experiment.words)

    @property
    def _store(self) -> FeatureStore:
        self._shared.store = self._shared.store or FeatureStore(self.experiment)
        return self._shared.store

    def _seen_shards(self, shards: Shards) -> Shards:
        if self._shared.seen is None:
            facts = self.facts
            self._shared.seen = open_seen(shards, facts["seen_dataset"], facts["seen_hash"])
        return self._shared.seen

    def _training_rows(self, shards: Shards) -> tuple[Shards, np.ndarray, np.ndarray]:
        """All the seen classes' shapes short of the test split, and which of them validate."""
        seen, classes = self._seen_shards(shards), self.facts["classes"][: self.facts["seen"]]
        fraction = self.experiment.train.validation
        self._shared.rows = self._shared.rows or split_rows(seen, classes, fraction)
        training, validation = self._shared.rows
        rows = np.union1d(training, validation)
        return seen, rows, np.isin(rows, validation)

    def _test_rows(self, shards: Shards) -> list[tuple[Shards, np.ndarray]]:
        sides = (
            (self._seen_shards(shards), self.classes[: self.seen]),
            (shards, self.classes[self.seen :]),
        )
        return [(where, rows_of(where, classes, "test")) for where, classes in sides]

    def _labels(self, shards: Shards, rows: np.ndarray) -> Tensor:
        labels = {name: label for label, name in enumerate(self.classes)}
        by_stored = torch.tensor([labels.get(name, -1) for name in shards.manifest.classes])
        return by_stored[shards.column("label")[rows]]

    def _keep_table(self, testing: bool, model: Projector, raw: Tensor, labels: Tensor) -> None:
        self._tables[testing] = model.normalised(raw.to(model.centre.device)).cpu(), labels
