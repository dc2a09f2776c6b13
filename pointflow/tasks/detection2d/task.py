"""The task, which joins this package's parts."""

from collections.abc import Iterator, Sequence
from itertools import compress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from pointflow.config.detection2d import Detection2dExperiment, Resize
from pointflow.config.experiments import Experiment
from pointflow.data.images.annotated import AnnotatedImage, clip, to_corners
from pointflow.data.images.augment import augment
from pointflow.data.images.decoding import read_image, to_rgb
from pointflow.data.shards import Shards
from pointflow.data.splits import hold_out_groups
from pointflow.errors import InputError
from pointflow.records import Facts, Metrics
from pointflow.tasks.detecting import check_score
from pointflow.tasks.detection2d import starting
from pointflow.tasks.detection2d.batches import Images, model_inputs
from pointflow.tasks.detection2d.detections import MOST_SCORED, Detections, Found, detect
from pointflow.tasks.detection2d.losses import TERMS, set_losses
from pointflow.tasks.detection2d.pictures import example, mistakes, side_by_side
from pointflow.tasks.detection2d.results_file import results_name, results_text
from pointflow.tasks.detection2d.scores import Outcome, Scores
from pointflow.tasks.examples import Example, Worst
from pointflow.tasks.figures import Bars, Figure, Gallery, Tradeoff
from pointflow.tasks.labelling import Labelling
from pointflow.tasks.task import Tally, Term, Weights

_PICTURED = 6
_THRESHOLD = 0.3  # for showing detections, where no validation images have chosen one


class Detection2d(Labelling):
    headline = "ap"
    unit = "images"
    experiment: Detection2dExperiment

    def __init__(self, experiment: Detection2dExperiment, facts: Facts) -> None:
        # Not in the settings, since only the facts know a checkpoint's architecture.
        if experiment.train.groups is None:
            model = experiment.model | facts.get("architecture", {})
            ours = starting.is_deformable_detr(experiment)
            groups = starting.published_groups(model) if ours else []
            train = experiment.train.model_copy(update={"groups": groups})
            experiment = experiment.model_copy(update={"train": train})
        super().__init__(experiment, facts)

    @classmethod
    def prepare(cls, experiment: Experiment, shards: Shards) -> Facts:
        assert isinstance(experiment, Detection2dExperiment)
        classes, found = shards.manifest.classes, shards.manifest.facts
        if found.get("rows") != "images":
            raise InputError(f"{shards.folder} holds no images. Use a dataset with `format: coco`.")
        test = shards.rows("test")
        occupied = test[shards.column("objects")[test] > 0]
        # The training file comes first, so its ids prevail.
        ids = {
            key: id for file in reversed(found["category_ids"].values()) for key, id in file.items()
        }
        return {
            "classes": classes,
            "codes": [ids.get(name) for name in classes],
            "test_origin": found["origins"].get("test"),
            "pictured": occupied[:: len(occupied) // _PICTURED or 1][:_PICTURED].tolist(),
            **starting.checkpoint_facts(experiment, classes),
        }

    def model_arguments(self) -> dict[str, Any]:
        return {"classes": len(self.classes), **self.facts.get("architecture", {})}

    def start(self, model: Any) -> None:
        if starting.is_deformable_detr(self.experiment):
            model.load_pretrained(self.classes)
        else:
            super().start(model)

    def check_untrained(self, unknown: list[str]) -> None:
        if unknown == self.classes:
            raise starting.nothing_known(str(self.experiment.origin), self.experiment, self.classes)

    def inherit(self, model: nn.Module, weights: Weights, parent: Facts) -> None:
        super().inherit(model, weights, parent)
        # A first stage's class head uses only its first row, for "any object".
        for key, own in model.state_dict().items():
            if key.startswith("queries.") and own.dim():
                own[0] = weights[key][0]

    def split(self, shards: Shards) -> tuple[np.ndarray, np.ndarray]:
        training, given = shards.rows("train"), shards.rows("validation")
        if not self.experiment.train.epochs:  # A checkpoint may have trained on any of them.
            return training, given
        occupied = shards.column("objects") > 0
        if occupied[given].any():
            return training, given
        groups, fraction = (
            shards.column("group")[training].tolist(),
            self.experiment.train.validation,
        )
        held = hold_out_groups(groups, occupied[training].tolist(), fraction, "validation")
        return training[~held], training[held]

    def batch(
        self, shards: Shards, samples: np.ndarray, randoms: Sequence[np.random.Generator]
    ) -> Images:
        settings = self.experiment.augment, self.experiment.resize
        pairs = zip(_read(shards, samples), randoms, strict=True)
        return Images.of([augment(image, random, *settings) for image, random in pairs])

    def fewest_parts(self, batch: Images) -> int | None:
        if not (budget := self.experiment.train.pixels):
            return None
        return -(-len(batch.pictures) // max(1, budget // batch.padded_pixels))

    def divide(self, batch: Images, parts: int) -> list[Images]:
        return batch.divided(parts)

    def loss(self, model: nn.Module, batch: Images) -> dict[str, Term]:
        return set_losses(model(*model_inputs(batch.pictures)), batch.targets, self.experiment.loss)

    def counts(self, batch: Images) -> dict[str, float]:
        return dict.fromkeys(TERMS, sum(batch.targets.counts))

    def tally(
        self,
        model: nn.Module,
        shards: Shards,
        samples: np.ndarray,
        device: torch.device,
        testing: bool,
    ) -> Tally:
        images = _read(shards, samples)
        resize = self._test_resize if testing else self.experiment.resize
        tally: Tally = {"outcomes": [], "pictures": []}
        # Validation is dealt in training batches, which `train.pixels` may have divided.
        budget = None if testing else self.experiment.train.pixels
        detections = _detect(model, images, resize, device, budget)
        for row, image, found in zip(samples, images, detections, strict=True):
            tally["outcomes"].append(Outcome(int(row), image.annotations, found))
            if testing and row in self.facts["pictured"]:
                pictures = side_by_side(image, found, self.classes, self._threshold)
                tally["pictures"].append((row, pictures))
        return tally

    def metrics(self, tally: Tally) -> Metrics:
        if not (metrics := self._scores(tally).metrics):
            raise InputError(
                f"The test images of {self.experiment.dataset} hold no box, so they have no AP. "
                "Annotate some, or list them as `unlabelled` and use `pointflow submit`."
            )
        return metrics

    def per_class(self, tally: Tally) -> dict[str, Metrics]:
        return self._scores(tally).per_class

    def figures(self, tally: Tally) -> dict[str, Figure]:
        scores = self._scores(tally)
        by_class = {name: each["ap"] for name, each in scores.per_class.items()}
        first_seed = dict(reversed(tally["pictures"]))
        rows = [first_seed[row] for row in sorted(first_seed)]
        return {
            "detections": Gallery("True boxes, and detections", self.classes, rows),
            "per_class": Bars("AP by class", by_class),
            "precision_recall": Tradeoff(
                "Mean of the classes, at an IoU of 0.5", "Recall", "Precision", scores.curve, {}
            ),
        }

    def examples(self, tally: Tally, shards: Shards) -> list[Example]:
        least, outcomes = self._threshold, tally["outcomes"]
        errors = ((mistakes(each.truth, each.found, least).total, each) for each in outcomes)
        return [
            example(AnnotatedImage.from_row(shards[each.row]), each.found, self.classes, least)
            for each in Worst(_PICTURED, errors).items
        ]

    def scored(self, tally: Tally) -> str:
        objects = sum((~outcome.truth.crowds).sum() for outcome in tally["outcomes"])
        return f"{objects:,} objects in {len(tally['outcomes']):,} test images"

    def protocol(self) -> str:
        resize, kept = self._test_resize, self.facts.get("checkpoint_classes")
        protocol = (
            f"COCO box AP on {self.facts['test_origin']}, short side {resize.short} and long side "
            f"up to {resize.limit}, {MOST_SCORED} detections an image"
        )
        if kept is not None:
            protocol += f", from a checkpoint that knew {len(kept)} of {len(self.classes)} classes"
        return protocol

    def calibrate(self, validation: Tally) -> Facts:
        return {"threshold": self._scores(validation).best_threshold() or _THRESHOLD}

    def read(self, source: Any, as_cloud: Any) -> Image.Image:
        if isinstance(source, str | PathLike):
            return read_image(Path(source))
        if isinstance(source, np.ndarray) and source.dtype == np.uint8 and source.shape[2:] == (3,):
            source = Image.fromarray(source)
        if not isinstance(source, Image.Image) or 0 in source.size:
            raise InputError(
                "predict takes an image's path, a Pillow image or an (H, W, 3) uint8 array of "
                f"RGB, not this {type(source).__name__}."
            )
        return to_rgb(source)

    def predict(
        self,
        model: nn.Module,
        image: Image.Image,
        name: str,
        device: torch.device,
        threshold: float | None = None,
    ) -> Detections:
        threshold = self._threshold if threshold is None else threshold
        check_score("threshold", threshold)
        (found,) = detect(model, [image], [image.size], self.experiment.resize, device, most=None)
        boxes, visible = clip(to_corners(found.boxes), image.size)
        kept = visible & (found.scores >= threshold)
        labels = list(compress(found.labels, kept))
        names, codes = ([self.facts[key][each] for each in labels] for key in ("classes", "codes"))
        return Detections(boxes[kept], found.scores[kept], names, codes)

    def submission(
        self, model: nn.Module, shards: Shards, device: torch.device
    ) -> Iterator[tuple[str, str]]:
        """Of the unlabelled images or, where there are none, the test images."""
        split = "unlabelled" if "unlabelled" in shards.manifest.counts else "test"
        samples, size = shards.rows(split), self.experiment.evaluate.batch

        def results() -> Iterator[tuple[str, Found]]:
            for start in range(0, len(samples), size):
                images = _read(shards, samples[start : start + size])
                found = _detect(model, images, self._test_resize, device)
                yield from zip((image.id for image in images), found, strict=True)

        if len(samples):
            ids, origin = (shards.manifest.facts[key][split] for key in ("category_ids", "origins"))
            text = results_text(results(), [ids.get(name) for name in self.classes])
            yield results_name(origin, self.experiment.model["name"]), text

    @property
    def _test_resize(self) -> Resize:
        return self.experiment.evaluate.resize or self.experiment.resize

    @property
    def _threshold(self) -> float:
        return self.facts.get("threshold", _THRESHOLD)

    def _scores(self, tally: Tally) -> Scores:
        return Scores(tally["outcomes"], self.classes)


def _read(shards: Shards, samples: np.ndarray) -> list[AnnotatedImage]:
    return [AnnotatedImage.from_row(shards[sample]) for sample in samples]


def _detect(
    model: nn.Module,
    images: list[AnnotatedImage],
    resize: Resize,
    device: torch.device,
    budget: int | None = None,
) -> list[Found]:
    decoded, sizes = [image.decode() for image in images], [image.size for image in images]
    return detect(model, decoded, sizes, resize, device, budget=budget)
