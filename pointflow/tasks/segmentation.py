"""One class for each point of a scan."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from pointflow.config.experiments import SegmentationEvaluation, SegmentationExperiment
from pointflow.config.settings import wrong_setting
from pointflow.data.clouds import Clouds, deal
from pointflow.data.repairs import Repair
from pointflow.data.scans import in_whole_scan, to_tiles
from pointflow.data.scans.blocks import GROUND_MARGIN, Block
from pointflow.data.scans.features import field
from pointflow.data.scenes.augment import draw_matrix, recolour
from pointflow.data.scenes.covering import Patch, patches
from pointflow.data.scenes.crops import Cropper
from pointflow.data.scenes.inputs import Inputs, width_of
from pointflow.data.scenes.partition import all_scenes, partition, scored_patches
from pointflow.data.scenes.scene import Scene
from pointflow.data.shards import Shards
from pointflow.errors import InputError
from pointflow.records import Facts, Metrics
from pointflow.tasks.examples import SHOWN_SCENES, Example, Worst, scan_example
from pointflow.tasks.figures import Bars, Confusion, Figure, SideBySide
from pointflow.tasks.labelling import (
    Labelled,
    Labelling,
    columns_of,
    logits_and_penalty,
    several_classes,
)
from pointflow.tasks.lovasz import lovasz_softmax
from pointflow.tasks.scene_facts import measure_scenes
from pointflow.tasks.scene_scores import Scorer
from pointflow.tasks.task import Tally, Term, Weights, merge

if TYPE_CHECKING:
    from pointflow.data.formats import Cloud

_FEWEST_CROPS = 32  # in an epoch, or a small dataset would be left with a few dozen steps
_MOST_PASSES = 2**32  # a training sample is its scene's number times this, plus its pass


@dataclass(frozen=True)
class PointLabels:
    """In the cloud's order. A point that is not finite has the code -1 and no confidence."""

    codes: np.ndarray  # (N,) in the codes of the training files
    confidence: np.ndarray  # (N,) float32
    names: dict[int, str]  # by code


class Found(NamedTuple):
    rows: np.ndarray  # in the file
    codes: np.ndarray
    confidence: np.ndarray


class Segmentation(Labelling):
    headline = "miou"
    unit = "points"
    experiment: SegmentationExperiment

    @classmethod
    def prepare(cls, experiment: Any, shards: Shards) -> Facts:
        classes = several_classes(shards, "Check the dataset's `label` and `classes`.")
        facts = {"classes": classes, "scans": shards.manifest.facts, "data": shards.digest}
        task = cls(experiment, facts | {"signed_colour": experiment.sampling.signed_colour})
        return task.facts | (task.run_facts(shards, 0) or task._measure(shards, None))

    def run_facts(self, shards: Shards, number: int) -> Facts:
        if not self.experiment.cross_validate:
            return {}
        groups = sorted({scene.tiles[0]["group"] for scene in all_scenes(shards)} - {""})
        if not groups:
            raise wrong_setting(
                "cross_validate",
                f"the scans of {shards.folder} are not in groups, as S3DIS's are in areas. "
                "Remove it, and the dataset's test split is used.",
            )
        if len(groups) != len(self.experiment.all_seeds):
            problem = f"must be {len(groups)}, one to test on each of {', '.join(groups)}."
            raise wrong_setting("seeds", problem)
        return self._measure(shards, groups[number])

    @property
    def pools_runs(self) -> bool:
        return self.experiment.cross_validate

    def model_arguments(self) -> dict[str, Any]:
        width, voxel = self.facts["input_width"], self.facts["voxel"]
        return {"classes": len(self.classes), "features": width, "voxel": voxel}

    def kept_facts(self, parent: Facts) -> Facts:
        """Weights that will not be trained need their inputs on the scales that they learnt."""
        if self.experiment.train.epochs:
            return {}
        kept = {"reach": parent["reach"], "moments": self.facts["moments"] | parent["moments"]}
        return kept | (
            {"voxel": parent["voxel"]} if self.experiment.sampling.voxel == "auto" else {}
        )

    def inherit(self, model: nn.Module, weights: Weights, parent: Facts) -> None:
        name, own = self.experiment.origin, self.facts
        if parent.get("data") == own["data"] and parent["fold"] != own["fold"]:
            raise wrong_setting(
                "cross_validate",
                f"{name} has trained on scans that this follow-up would test on. "
                "Give both the same `cross_validate` and `seeds`.",
            )
        super().inherit(model, weights, parent)

    def input_columns(self, facts: Facts) -> list[str]:
        renamed = {"colour": "signed colour"} if facts.get("signed_colour") else {}
        return columns_of((renamed.get(name, name), width_of(name)) for name in facts["inputs"])

    def split(self, shards: Shards) -> tuple[np.ndarray, np.ndarray]:
        sampling, samples = self.experiment.sampling, []
        sizes = [scene.sizes.sum() for scene in self._scenes(shards, "train")]
        each = min(self.facts["density"] * sampling.points, sum(sizes) / _FEWEST_CROPS)
        for number, size in enumerate(sizes):
            passes = int(np.ceil(size / each)) if sampling.passes == "auto" else sampling.passes
            samples.append(number * _MOST_PASSES + np.arange(passes))
        return np.concatenate(samples), np.arange(len(self._patches(shards, "validation")))

    def sample_names(self, shards: Shards, samples: np.ndarray) -> list[str]:
        return [self._scenes(shards, "train")[each // _MOST_PASSES].name for each in samples]

    def batch(
        self, shards: Shards, samples: np.ndarray, randoms: Sequence[np.random.Generator]
    ) -> Labelled:
        settings, inputs, labels = self.experiment.augment, [], []
        for sample, random in zip(samples, randoms, strict=True):
            scene = self._scenes(shards, "train")[sample // _MOST_PASSES]
            crop = self._cropper.draw(scene, random, draw_matrix(random, settings), settings.jitter)
            paint = partial(recolour, random=random, settings=settings)
            colourless = random.random() < settings.colour_drop
            inputs.append(self._inputs.sample(crop, scene, paint, colourless))
            labels.append(crop.points["label"])
        seeds = [int(random.integers(2**32)) for random in randoms]
        packed = torch.from_numpy(np.concatenate(labels, dtype=np.int64))
        return Labelled(Clouds.pack(inputs, ["inputs"], seeds), packed)

    def fewest_parts(self, batch: Labelled) -> int | None:
        if (budget := self.experiment.sampling.budget) is None:
            return None
        sizes = batch.clouds.offsets.diff()
        return next(
            count
            for count in range(1, len(sizes) + 1)
            if all(sizes[hand].sum() <= budget for hand in deal(sizes, count))
        )

    def divide(self, batch: Labelled, parts: int) -> list[Labelled]:
        hands = deal(batch.clouds.offsets.diff(), parts)
        selections = map(batch.clouds.select, hands)
        return [Labelled(clouds, batch.labels[points]) for clouds, points in selections]

    def loss(self, model: nn.Module, batch: Labelled) -> dict[str, Term]:
        logits, penalty = logits_and_penalty(model, batch.clouds)
        weights, counts = self._weights(batch), self.counts(batch)
        losses = cross_entropy(logits.float(), batch.labels, ignore_index=-1, reduction="none")
        totals = {"cross_entropy": (weights * losses).sum()}
        if share := self.experiment.loss.lovasz:
            totals["lovasz"] = share * lovasz_softmax(logits, batch.labels, batch.clouds.offsets)
        if penalty is not None:
            totals["penalty"] = penalty.sum()
        return {name: Term(total, counts[name]) for name, total in totals.items()}

    def counts(self, batch: Labelled) -> dict[str, Any]:
        clouds = len(batch.clouds)
        return {"cross_entropy": self._weights(batch).sum(), "lovasz": clouds, "penalty": clouds}

    def test_samples(self, shards: Shards) -> np.ndarray:
        listed = self._patches(shards, "test")
        if not listed and (scenes := self._scenes(shards, "test")):
            raise InputError(
                f"No test point of {shards.folder} has a label, in {scenes[0].name} or elsewhere, "
                "so there is nothing to score. Put labelled scans in the test split."
            )
        return np.arange(len(listed))

    def tally(
        self,
        model: nn.Module,
        shards: Shards,
        samples: np.ndarray,
        device: torch.device,
        testing: bool,
    ) -> Tally:
        scorer, tally = self._scorer(model, device, testing), Tally()
        listed = self._patches(shards, "test" if testing else "validation")
        for sample in samples:
            points, probabilities = scorer(listed[sample])
            truth, predicted = points["label"], probabilities.argmax(axis=1)
            confusion = self.confusion(truth, predicted)
            merge(tally, {"confusion": confusion, "points": len(truth)})
            if testing:
                name, wrong = listed[sample].scene.name, confusion.sum() - confusion.trace()
                example = scan_example(name, points["xyz"], self.classes, truth, predicted)
                worst = Worst(SHOWN_SCENES, [(wrong, example)])
                merge(tally, {"worst": worst, "first": [example] if sample == 0 else []})
        return tally

    def metrics(self, tally: Tally) -> Metrics:
        scores, confusion = self.per_class(tally).values(), tally["confusion"]
        recalls = [each["accuracy"] for each in scores if "accuracy" in each]
        return {
            "miou": float(np.mean([each["iou"] for each in scores] or 0)),
            "mean_class_accuracy": float(np.mean(recalls or 0)),
            "accuracy": float(confusion.trace() / max(1, confusion.sum())),
        }

    def per_class(self, tally: Tally) -> dict[str, Metrics]:
        """A class that is neither present nor predicted is left out."""
        confusion, scores = tally["confusion"], {}
        counts = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
        for name, hits, present, predicted in zip(self.classes, *counts, strict=True):
            if present or predicted:
                recall = {"accuracy": float(hits / present)} if present else {}
                iou = float(hits / (present + predicted - hits))
                scores[name] = {"iou": iou, **recall, "points": int(present)}
        return scores

    def figures(self, tally: Tally) -> dict[str, Figure]:
        ious = {name: scores["iou"] for name, scores in self.per_class(tally).items()}
        first = tally["first"][0]
        xyz, (true, predicted, _) = first.views[0].backdrop, first.views[0].panels
        return {
            "confusion": Confusion("Confusion matrix", self.classes, tally["confusion"]),
            "per_class": Bars("IoU by class", ious),
            "prediction": SideBySide(first.name, self.classes, xyz, true.labels, predicted.labels),
        }

    def examples(self, tally: Tally, shards: Shards) -> list[Example]:
        return tally["worst"].items

    def inferred(self, tally: Tally, samples: int) -> int:
        return tally["points"]

    def scored(self, tally: Tally) -> str:
        return f"{tally['confusion'].sum():,} labelled test points"

    def protocol(self) -> str:
        settings, column = self.experiment.evaluate, self.experiment.sampling.column
        how = "every point predicted" if settings.every_point else "carried to every point"
        parts = [
            f"columns of {column:g}" if column else f"voxels of {self.facts['voxel']:g}, {how}"
        ]
        parts.append(f"{votes} votes" if (votes := len(settings.angles)) > 1 else "no voting")
        folds = [f"{len(self.experiment.all_seeds)} folds pooled"] if self.pools_runs else []
        return ", ".join(parts + folds)

    def predict(
        self, model: nn.Module, cloud: "Cloud", name: str, device: torch.device
    ) -> PointLabels:
        return self.collect(self.label(model, Block.whole(cloud), name, device, []), len(cloud.xyz))

    def label(
        self, model: nn.Module, block: Block, name: str, device: torch.device, repairs: list[Repair]
    ) -> Iterator[Found]:
        """A block's own finite points, a patch at a time. Its features are worked out at once."""
        features = self.facts["features"]
        tiles = to_tiles(block.cloud, name, features, self.facts["scans"], None, repairs, block)
        if "intensity" in features:
            self._inputs.check_intensity(field(block.sample, "intensity"), name)
        extent = np.max([tile["high"] for tile in tiles], axis=0)
        if block.is_part and {"column", "scan_position"} & {*self.facts["inputs"]}:
            tiles, extent = in_whole_scan(tiles, block, self.facts["scans"])
        return self._label(model, Scene(tiles, extent), device)

    def collect(self, parts: Iterable[Found], size: int) -> PointLabels:
        codes, confidence = np.full(size, -1, np.int32), np.zeros(size, np.float32)
        for part in parts:
            codes[part.rows], confidence[part.rows] = part.codes, part.confidence
        return PointLabels(codes, confidence, self.names)

    @property
    def names(self) -> dict[int, str]:
        """By the codes of the training files."""
        codes = self.facts["scans"].get("codes", range(len(self.classes)))
        return dict(zip(codes, self.classes, strict=True))

    @property
    def margin(self) -> float:
        """How far around a block the network and the ground's estimate look, in files' units."""
        metres = max(2 * self.facts["reach"], GROUND_MARGIN * ("height" in self.facts["features"]))
        return metres / self.facts["scans"].get("unit", 1.0)

    def submission(
        self, model: nn.Module, shards: Shards, device: torch.device
    ) -> Iterator[tuple[str, str]]:
        for name in set(self.facts["features"]) - set(shards.manifest.features):
            raise InputError(
                f"The model needs `{name}`, which {shards.folder} no longer has. "
                "Add it to the dataset's `features`, or train the model again."
            )
        for scene in self._scenes(shards, "unlabelled"):
            size = 1 + max(tile["index"].max() for tile in scene.tiles)
            codes = self.collect(self._label(model, scene, device), size).codes
            yield f"{scene.name}.txt", "".join(f"{code}\n" for code in codes.tolist())

    def _label(self, model: nn.Module, scene: Scene, device: torch.device) -> Iterator[Found]:
        scorer, codes = self._scorer(model, device, testing=True), np.array([*self.names], np.int32)
        own = scene.only(np.array([tile["split"] != "margin" for tile in scene.tiles]))
        for patch in patches(own, self._cropper) if own.tiles else ():
            points, chances = scorer(patch._replace(scene=scene))
            yield Found(points["index"], codes[chances.argmax(axis=1)], chances.max(axis=1))

    def _measure(self, shards: Shards, fold: str | None) -> Facts:
        scenes = partition(shards, self.experiment.train.validation, fold)["train"]
        facts = measure_scenes(self.experiment, scenes, self.classes, shards.manifest.features)
        return facts | {"fold": fold}

    def _scenes(self, shards: Shards, split: str) -> list[Scene]:
        return partition(shards, self.experiment.train.validation, self.facts["fold"])[split]

    def _patches(self, shards: Shards, split: str) -> list[Patch]:
        validation, fold = self.experiment.train.validation, self.facts["fold"]
        return scored_patches(shards, validation, fold, split, self._cropper)

    def _weights(self, batch: Labelled) -> Tensor:
        """Of each point. The label -1 finds the zero at the end."""
        weights = torch.tensor([*self.facts["class_weights"], 0.0])
        return weights.to(batch.labels.device, non_blocking=True)[batch.labels]

    def _scorer(self, model: nn.Module, device: torch.device, testing: bool) -> Scorer:
        protocol = self.experiment.evaluate if testing else SegmentationEvaluation()
        return Scorer(model, device, len(self.classes), self._cropper, self._inputs, protocol)

    @cached_property
    def _cropper(self) -> Cropper:
        sampling, facts = self.experiment.sampling, self.facts
        columns = ("xyz", "label", "index", *facts["features"])
        return Cropper(sampling.points, facts["voxel"], sampling.column, columns, facts["density"])

    @cached_property
    def _inputs(self) -> Inputs:
        facts, signed = self.facts, self.experiment.sampling.signed_colour
        return Inputs(facts["inputs"], facts["voxel"], facts["reach"], signed, facts["moments"])
