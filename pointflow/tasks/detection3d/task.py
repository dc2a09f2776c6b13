"""Trains, scores and applies any model that maps `Scenes` to `Detected`."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from pointflow.config.detection3d import Detection3dExperiment
from pointflow.config.experiments import Experiment
from pointflow.data.detection.augment import augment
from pointflow.data.detection.batches import Scenes, collate, feature_widths
from pointflow.data.detection.inputs import to_scene
from pointflow.data.detection.samples import Sample, Scene, draw, read_scene, view_size
from pointflow.data.frames.frame import Frame
from pointflow.data.frames.reading import read_frame
from pointflow.data.shards import Shards
from pointflow.data.splits import hold_out_groups
from pointflow.errors import InputError
from pointflow.models.boxes import Detections
from pointflow.models.detector import Detected
from pointflow.records import Facts, Metrics
from pointflow.tasks.detecting import check_score
from pointflow.tasks.detection3d.cascade_loss import (
    pixel_labels,
    refinement_loss,
    segmentation_loss,
)
from pointflow.tasks.detection3d.facts import detection_facts
from pointflow.tasks.detection3d.pictures import example, mistakes, on_cloud, on_image
from pointflow.tasks.detection3d.precision import match, mean_curve
from pointflow.tasks.detection3d.scores import by_class, each_evaluation, mean_of, overlaps
from pointflow.tasks.detection3d.votenet_loss import votenet_loss
from pointflow.tasks.examples import SHOWN_POINTS, SHOWN_SCENES, Example, Worst
from pointflow.tasks.figures import Bars, Figure, Gallery, Tradeoff
from pointflow.tasks.labelling import Labelling, columns_of
from pointflow.tasks.task import Tally, Term, merge

if TYPE_CHECKING:
    from pointflow.data.formats import Cloud

_PICTURED = 3
_CONFIDENT = 0.5


@dataclass(frozen=True)
class Prediction:
    """The objects, most confident first."""

    boxes: np.ndarray  # (K, 7) float64, in the cloud's axes, or those of the frame's own boxes
    labels: list[str]
    confidence: np.ndarray


class Detection3d(Labelling):
    headline = "map25"
    unit = "scenes"
    experiment: Detection3dExperiment

    @classmethod
    def prepare(cls, experiment: Experiment, shards: Shards) -> Facts:
        assert isinstance(experiment, Detection3dExperiment)
        return detection_facts(experiment, shards)

    def model_arguments(self) -> dict[str, Any]:
        return {
            "classes": len(self.classes),
            "features": sum(feature_widths(self.experiment.sampling).values()),
            "templates": self.facts["templates"],
            "upright": self.facts["upright"],
        }

    def model_with_another_class(self) -> nn.Module:
        templates = [*self.facts["templates"], [1, 1, 1]]
        return self.build_model(classes=len(templates), templates=templates)

    def input_columns(self, facts: Facts) -> list[str]:
        # Paint follows the inputs, so a cascade that paints must keep its parent's.
        paints = str(self.experiment.model.get("cascade", "")).startswith("2d")
        own = feature_widths(self.experiment.sampling)
        return columns_of((own if paints else facts.get("inputs", own)).items())

    def split(self, shards: Shards) -> tuple[np.ndarray, np.ndarray]:
        training, given = shards.rows("train"), shards.rows("validation")
        if len(given):
            return training, given
        # By place, since frames of one room show the same objects.
        places, fraction = shards.column("group")[training], self.experiment.train.validation
        held = hold_out_groups(places.tolist(), [True] * len(places), fraction, "validation")
        return training[~held], training[held]

    def batch(
        self, shards: Shards, samples: np.ndarray, randoms: Sequence[np.random.Generator]
    ) -> Scenes:
        settings, upright = self.experiment.augment, self.facts["upright"]
        drawn = [
            augment(self._draw(read_scene(shards[sample]), random), random, settings, upright)
            for sample, random in zip(samples, randoms, strict=True)
        ]
        return collate(
            drawn, self.experiment.sampling, [int(each.integers(2**32)) for each in randoms]
        )

    def loss(self, model: nn.Module, batch: Scenes) -> dict[str, Term]:
        output: Detected = model(batch)
        truth, settings = batch.truth, self.experiment.loss
        terms = votenet_loss(output.votes, output.proposals, batch.xyz, truth, settings)
        if batch.views:
            labels = pixel_labels(batch.views, truth)
            for name, segmentation in output.segmentations.items():
                terms |= segmentation_loss(name, segmentation, batch.views, labels, settings)
        if output.refinement:
            terms |= refinement_loss(output.refinement, truth, settings)
        return terms

    def tally(
        self,
        model: nn.Module,
        shards: Shards,
        samples: np.ndarray,
        device: torch.device,
        testing: bool,
    ) -> Tally:
        # Padding would reach the image networks, so only images of one size share a batch.
        alike: dict[Any, dict[int, Scene]] = defaultdict(dict)
        for sample in samples.tolist():
            scene = read_scene(shards[sample])
            size = (
                scene.depth.shape
                if isinstance(scene, Frame) and self.experiment.uses_images
                else ()
            )
            alike[size][sample] = scene
        tally: Tally = {"scenes": len(samples)}
        for scenes in alike.values():
            for repeat in range(self.experiment.evaluate.repeats if testing else 1):
                merge(tally, self._tally_draw(model, shards, scenes, repeat, device, testing))
        return tally

    def _tally_draw(
        self,
        model: nn.Module,
        shards: Shards,
        scenes: dict[int, Scene],
        repeat: int,
        device: torch.device,
        testing: bool,
    ) -> Tally:
        drawn = [
            self._draw(scene, np.random.default_rng([repeat, row])) for row, scene in scenes.items()
        ]
        batch = collate(drawn, self.experiment.sampling).to(device)
        output: Detected = model(batch)
        found, settings = output.detections, self.experiment.evaluate
        # Validation takes the defaults, since `evaluate` settings must not change training.
        kept = found.survivors(settings if testing else type(settings)(), batch.xyz)
        scores = found.confidence[..., None] * found.probabilities
        tally: Tally = {f"matches/{repeat}": [match(found.boxes, scores, kept, batch.truth)]}
        masks = output.image_classes
        if batch.views and masks is not None:
            labels = pixel_labels(batch.views, batch.truth)
            tally[f"pixels/{repeat}"] = overlaps(labels, masks, 1 + len(self.classes))

        for place, (row, scene) in enumerate(scenes.items() if testing and not repeat else ()):
            objects = found.confident(kept, place, _CONFIDENT)
            errors = mistakes(scene, objects).total
            merge(tally, {"worst": Worst(SHOWN_SCENES, [(errors, (row, objects))])})
            if row in _pictured(shards):
                name = shards[row]["name"]
                merge(tally, {"on_clouds": [on_cloud(scene, drawn[place].xyz, objects, name)]})
                if isinstance(scene, Frame):
                    height, width = view_size(scene, self.experiment.sampling.image_side)
                    mask = (
                        None if masks is None else masks[place, :height, :width].cpu().numpy() - 1
                    )
                    merge(tally, {"on_images": [on_image(scene, objects, mask, name)]})
        return tally

    def metrics(self, tally: Tally) -> Metrics:
        return mean_of(each_evaluation(tally))

    def evaluations(self, tally: Tally) -> list[Metrics]:
        return each_evaluation(tally) if self.experiment.evaluate.repeats > 1 else []

    def per_class(self, tally: Tally) -> dict[str, Metrics]:
        """A class with no true box is left out."""
        return {self.classes[label]: scores for label, scores in by_class(tally).items()}

    def figures(self, tally: Tally) -> dict[str, Figure]:
        precisions = {name: scores["ap25"] for name, scores in self.per_class(tally).items()}
        title, curve = "Mean of the classes, at an IoU of 0.25", mean_curve(tally["matches/0"])
        figures: dict[str, Figure] = {
            "precision_recall": Tradeoff(title, "Recall", "Precision", curve, {}),
            "per_class": Bars("AP@0.25 by class", precisions),
        }
        for name in sorted({"on_images", "on_clouds"} & tally.keys()):
            title = f"Boxes {name.replace('_', ' ')}, from a confidence of {_CONFIDENT}"
            figures[name] = Gallery(title, self.classes, tally[name][:_PICTURED])
        return figures

    def examples(self, tally: Tally, shards: Shards) -> list[Example]:
        shown = []
        for row, found in tally["worst"].items:
            scene, name = read_scene(shards[row]), shards[row]["name"]
            # More points than the model saw, where it saw few, so that people can read the scene.
            dense = self.experiment.sampling.model_copy(update={"points": SHOWN_POINTS})
            xyz = draw(scene, dense, False, np.random.default_rng(0)).xyz
            shown.append(example(scene, np.unique(xyz, axis=0), found, name, self.classes))
        return shown

    def inferred(self, tally: Tally, samples: int) -> int:
        return samples * self.experiment.evaluate.repeats

    def scored(self, tally: Tally) -> str:
        return f"{tally['scenes']:,} test scenes"

    def protocol(self) -> str:
        repeats, seeds = self.experiment.evaluate.repeats, len(self.experiment.all_seeds)
        parts = [
            f"{self.experiment.sampling.points:,} points",
            self.facts["annotations"],
            "mean over the classes with a test box",
            f"{seeds} x {repeats} trainings x evaluations" if repeats > 1 else "",
        ]
        return ", ".join(filter(None, parts))

    def read(self, source: Any, as_cloud: Callable[[Any], Any]) -> Any:
        if isinstance(source, str | PathLike):
            if Path(source).is_dir() or Path(source).suffix.lower() == ".json":
                return read_frame(Path(source), boxes=False)
            if self.experiment.uses_images or not Path(source).exists():
                cloud = "" if self.experiment.uses_images else " or a point file"
                raise InputError(
                    f"{source} is not a frame's JSON file or folder{cloud}, which this model takes."
                )
        return source if isinstance(source, Frame) else as_cloud(source)

    def predict(
        self,
        model: nn.Module,
        sample: "Frame | Cloud",
        name: str,
        device: torch.device,
        confidence: float = _CONFIDENT,
    ) -> Prediction:
        check_score("confidence", confidence)
        scene, axes = to_scene(sample, name, self.experiment, np.max(self.facts["templates"]))
        batch = collate([self._draw(scene, np.random.default_rng(0))], self.experiment.sampling).to(
            device
        )
        found: Detections = model(batch).detections
        settings = self.experiment.evaluate
        settings = settings.model_copy(update={"confidence": min(confidence, settings.confidence)})
        objects = found.confident(found.survivors(settings, batch.xyz), 0, confidence)
        labels = [self.classes[label] for label in objects.labels]
        return Prediction(axes.to_user(objects.boxes), labels, objects.confidence)

    def _draw(self, scene: Scene, random: np.random.Generator) -> Sample:
        return draw(scene, self.experiment.sampling, self.experiment.uses_images, random)


@lru_cache(maxsize=1)
def _pictured(shards: Shards) -> list[int]:
    """Spread over the test scenes, whose neighbours often show one room."""
    rows = shards.rows("test")
    return rows[np.linspace(0, len(rows) - 1, _PICTURED, dtype=int)].tolist()
