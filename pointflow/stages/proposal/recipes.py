"""Drafts the settings for shapes, public rooms, frames and images.

Each recipe's work is in core-seconds for a sample. docs/init.md lists these rates.
"""

import math
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pointflow.config.detection3d import DetectionLoss
from pointflow.config.votenet import VoteNetSettings
from pointflow.data.datasets import Dataset, Survey
from pointflow.data.datasets.coco import Coco
from pointflow.data.datasets.scenes import Scenes
from pointflow.data.repairs import Repair
from pointflow.data.shards import Row, to_record_batch
from pointflow.data.splits import lot
from pointflow.errors import InputError
from pointflow.stages.proposal.budget import Budget
from pointflow.stages.proposal.draft import Draft, Noted, counted
from pointflow.stages.proposal.segmenter import Glimpse, Segmenter

_TRIED = 4  # sources
_FURNITURE = (0.4, 2.5)  # metres
_LISTED = 12  # classes
_FEWEST_STEPS, _MOST_EPOCHS = 2000, 300  # A small dataset needs more than the usual epochs.

_THIN_POINTNET2 = {
    "name": "pointnet2",
    "levels": [
        {"centres": 256, "scales": [{"radius": 0.15, "neighbours": 16, "widths": [32, 64]}]},
        {"centres": 96, "scales": [{"radius": 0.3, "neighbours": 16, "widths": [128]}]},
        {"centres": 32, "scales": [{"radius": 0.6, "neighbours": 16, "widths": [256]}]},
    ],
    "global_widths": [512],
    "head": [256],
    "dropout": 0.3,
}
_THIN_DETR = {
    "name": "deformable_detr",
    "backbone": Noted("resnet18.a1_in1k", "its ImageNet weights are downloaded once"),
    "width": 128,
    "feedforward": 256,
    "heads": 4,
    "encoder_layers": 1,
    "decoder_layers": 3,
    "queries": 100,
    "dropout": 0,
    "refine": True,
}


@dataclass(frozen=True)
class _Trial:
    """A survey, and the ingest of a few of its training sources."""

    survey: Survey
    rows: list[list[Row]]  # by source
    seconds: float  # for a source
    notes: list[str]

    @classmethod
    def of(cls, dataset: Dataset, survey: Survey, things: str) -> "_Trial":
        training = [source for source in survey.sources if source.split == "train"]
        rows, times = [], []
        for source in sorted(training, key=lambda each: lot(each.name, "init"))[:_TRIED]:
            start = time.process_time()
            rows.append([row for row in dataset.rows(source) if not isinstance(row, Repair)])
            times.append(time.process_time() - start)
        if not any(rows):
            raise InputError("The data has nothing to train on. Put some in a train folder.")
        classes = survey.classes
        more = f" and {len(classes) - _LISTED:,} more" if len(classes) > _LISTED else ""
        notes = [
            f"Found {things}, in {counted(len(survey.sources), 'file')}.",
            f"Classes: {', '.join(classes[:_LISTED])}{more}.",
            *(note for note in survey.notes if not note.startswith("Classes: ")),
        ]
        # The first one's time is mostly imports.
        return cls(survey, list(filter(None, rows)), float(np.median(times[1:] or times)), notes)

    @property
    def training_sources(self) -> int:
        return sum(source.split == "train" for source in self.survey.sources)

    def schedule(self, budget: Budget, work: float, batch: int, usual: int) -> tuple[Noted, float]:
        samples = self.training_sources * np.mean([len(rows) for rows in self.rows])
        usual = max(usual, min(_MOST_EPOCHS, _FEWEST_STEPS // math.ceil(samples / batch)))
        return budget.schedule(float(samples * work), usual)

    def draft(self, experiment: dict[str, Any], seconds: float) -> Draft:
        count = len(self.survey.sources)
        size = count * np.mean([to_record_batch(rows).nbytes for rows in self.rows])
        size = self.survey.shard_bytes or size
        return Draft({}, experiment, self.notes, size, count * self.seconds, seconds)


def draft_shapes(dataset: Dataset, budget: Budget) -> Draft:
    trial = _Trial.of(dataset, dataset.survey(), "shapes to classify")
    if len(trial.survey.classes) < 2:
        raise InputError(f"`{trial.survey.classes[0]}` is the only class. Add another's folder.")
    model, work = Noted(_THIN_POINTNET2, "thin, for a CPU"), 0.0026
    if budget.gpus:
        model, work = Noted("pointnet2", "the paper's size"), 0.035
    batch = max(32, 8 * budget.gpus)
    epochs, seconds = trial.schedule(budget, work, batch, 60)
    experiment = {
        "model": model,
        "augment": {"stretch": True, "rotate": Noted(False, "true if shapes may face any way")},
        "loss": {"label_smoothing": 0.2},
        "train": {"epochs": epochs, "batch": batch, "lr": 0.003, "weight_decay": 0.05},
    }
    return trial.draft(experiment, seconds)


def draft_rooms(dataset: Scenes, budget: Budget) -> Draft:
    trial = _Trial.of(dataset, dataset.survey(), "rooms to segment")
    rooms = [
        Glimpse.of(tiles[0]["name"], np.concatenate([tile["xyz"] for tile in tiles]))
        for tiles in trial.rows
    ]
    points = trial.training_sources * float(np.mean([room.points for room in rooms]))
    experiment, seconds = Segmenter(rooms, budget).experiment(points, trial.training_sources)
    return trial.draft(experiment | {"augment": Noted({"slope": 0}, "floors are level")}, seconds)


def draft_frames(dataset: Dataset, budget: Budget) -> Draft:
    trial = _Trial.of(dataset, dataset.survey(), "scenes with 3D boxes")
    batch = 8 * max(1, budget.gpus)
    epochs, seconds = trial.schedule(budget, 0.25, batch, 100)
    sides = np.concatenate([row["boxes"][:, 3:6] for rows in trial.rows for row in rows]).max(
        axis=1
    )
    size = float(np.median(sides)) if len(sides) else 1.0
    return trial.draft(_votenet(size) | {"train": {"epochs": epochs, "batch": batch}}, seconds)


def _votenet(size: float) -> dict[str, Any]:
    """For objects whose longest side is `size` metres. The published radii are for one metre."""
    if _FURNITURE[0] <= size <= _FURNITURE[1]:
        return {"model": Noted("votenet", "the paper's radii suit objects of this size")}

    def scaled(length: float) -> float:
        return float(f"{length * size:.2g}")

    model, loss = VoteNetSettings(), DetectionLoss()
    levels = [level.resolved() | {"radius": scaled(level.radius)} for level in model.levels]
    clusters = {"radius": scaled(model.clusters.radius)}
    return {
        "model": Noted(
            {"name": "votenet", "levels": levels, "clusters": clusters},
            f"with radii for objects of about {size:.2g} m",
        ),
        "loss": {"near": scaled(loss.near), "far": scaled(loss.far)},
    }


def draft_images(dataset: Coco, budget: Budget) -> Draft:
    survey, settings = dataset.survey(), {}
    if "train" not in (origins := survey.facts["origins"]) and not dataset.settings.annotations:
        settings["annotations"] = Noted(origins["test"], "divided into training and test images")
        dataset = Coco(
            dataset.path, **dataset.settings.resolved() | {"annotations": origins["test"]}
        )
        survey = dataset.survey()
    trial = _Trial.of(dataset, survey, "images with boxes")
    model, short, work, rate = Noted(_THIN_DETR, "thin, for a CPU"), 320, 0.32, 0.0004
    if budget.gpus:
        full = {"name": "deformable_detr", "refine": True}
        model, short, work, rate = Noted(full, "its backbone is downloaded once"), 800, 9.5, 0.0002
    batch = 4 * max(1, budget.gpus)
    epochs, seconds = trial.schedule(budget, work, batch, 50)
    experiment = {
        "model": model,
        "resize": Noted({"short": short}, "pixels; small objects need more"),
        "train": {"epochs": epochs, "batch": batch, "lr": rate},
    }
    trial.notes.append(
        "With few images, start from a trained detector: "
        "`model: {name: deformable_detr, checkpoint: SenseTime/deformable-detr}`."
    )
    return replace(trial.draft(experiment, seconds), dataset=settings)
