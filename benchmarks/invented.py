"""Experiments with invented results, for timing and testing `compare` without any training."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from pointflow.config.tasks import parse_experiment
from pointflow.records import Costs, Epoch, Exhibits, ModelCard, Results, Run, SeedScores
from pointflow.report.exhibits import exhibits
from pointflow.storage import file_digest, write_file
from pointflow.tasks.examples import SHOWN_SCENES, scan_example
from pointflow.tasks.figures import Bars, Confusion, Tradeoff


def invent(
    folder: Path,
    scores: Mapping[int, float],
    classes: Sequence[str] = ("bed", "chair"),
    speed: float = 100,
    shown: Exhibits | None = None,
    **settings: Any,
) -> Path:
    """Writes a model folder with no real weights, and results with these `scores` by seed."""
    given = {"dataset": "site", "task": "segmentation", "model": "pointnet", "seeds": [*scores]}
    experiment = parse_experiment(given | settings, folder.name)
    runs = [_run(folder, seed, score, experiment.train.epochs) for seed, score in scores.items()]
    provenance = {"data_hash": "0" * 64, "source_hash": "0" * 64}
    if experiment.parent:
        parent = ModelCard.read(folder.with_name(experiment.parent) / "model")
        provenance["parent_hash"] = parent.digest
    if shown:
        shown.write(folder)
    ModelCard(
        name=folder.name,
        settings=experiment.resolved("evaluate", "workers"),
        facts={"classes": list(classes)},
        generated=True,
        parameters=1000,
        provenance=provenance,
        runs=runs,
    ).write(folder / "model")
    seeds = [
        SeedScores(
            run_id=run.id,
            metrics={"miou": score, "train_samples_per_s": run.throughput},
            per_class={
                name: {"iou": score ** (2 - i / len(classes))} for i, name in enumerate(classes)
            },
        )
        for run, score in zip(runs, scores.values(), strict=True)
    ]
    Results(
        headline="miou",
        protocol="invented",
        seeds=seeds,
        mean=seeds[0].metrics | {"miou": fmean(scores.values())},
        deviation={"miou": stdev(scores.values())} if len(scores) > 1 else {},
        settings=experiment.evaluate.resolved(),
        exhibits_sha256=file_digest(folder / Exhibits.file_name) if shown else "",
        costs=Costs(
            parameters=1000,
            train_seconds=10,
            inference_per_s=speed,
            inference_unit="points",
            peak_memory_bytes=10**9,
            hardware="none",
        ),
    ).write(folder)
    for name in ("confusion", "per_class", "prediction", "loss", "validation"):
        write_file(folder / "figures" / f"{name}.svg", '<svg xmlns="http://www.w3.org/2000/svg"/>')
    return folder


def invented_exhibits(classes: list[str], points: int) -> Exhibits:
    """A chart of each kind, and scans that are named after the classes."""
    random, count = np.random.default_rng(0), len(classes)
    figures = [
        Confusion("Confusion", classes, random.integers(100, size=(count, count))),
        Bars("By class", dict.fromkeys(classes, 0.5)),
        Tradeoff("Curve", "Recall", "Precision", np.array([[0, 1], [1, 0]]), {classes[0]: (0, 1)}),
    ]
    examples = [
        scan_example(
            name, random.random((points, 3)), classes, *random.integers(count, size=(2, points))
        )
        for name in classes[:SHOWN_SCENES]
    ]
    return exhibits(figures, examples)


def _run(folder: Path, seed: int, score: float, epochs: int) -> Run:
    history = [
        Epoch(
            epoch=epoch,
            step=epoch,
            timestamp_ms=10**12 + epoch,
            metrics={"loss": 1 / epoch, "lr": 0.001, "validation/miou": score * epoch / epochs},
        )
        for epoch in range(1, epochs + 1)
    ]
    run = Run(id=f"{folder.name}-{seed}", seed=seed, started_ms=10**12, history=history)
    run.samples, run.seconds, run.hardware = 100, 10, "none"
    run.weights_sha256 = hashlib.sha256(run.id.encode()).hexdigest()
    write_file(folder / "model" / run.weights_file, run.id)
    return run
