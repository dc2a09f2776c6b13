"""What a run is called in MLflow, and its tags, parameters, metrics and input."""

import json
import re
from collections.abc import Iterator
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag, Metric

from pointflow.records import Metrics, ModelCard, Results
from pointflow.runtime.tracking.outbox import Update, now_ms
from pointflow.storage import without_credentials

Tags = dict[str, str]


def run_name(card: ModelCard) -> str:
    seed = "" if card.settings["seeds"] == 1 else f" (seed {card.runs[0].seed})"
    return with_dvc_experiment(card.name + seed, card.provenance.get("dvc_experiment"))


def model_name(card: ModelCard) -> str:
    return re.sub(r"""[/:.%"']""", "_", run_name(card))


def with_dvc_experiment(name: str, experiment: str | None) -> str:
    return f"{name} [{experiment}]" if experiment else name


def description(card: ModelCard) -> Tags:
    return {
        "experiment": card.name,
        "task": card.settings["task"],
        "family": card.settings["model"]["name"],
        "seed": str(card.runs[0].seed),
        "data": "generated" if card.generated else "real",
    }


def tags(card: ModelCard) -> Tags:
    commit = card.provenance.get("git_commit")
    return {
        **card.provenance,
        **description(card),
        **({"mlflow.source.git.commit": commit} if commit else {}),
        "mlflow.source.name": f"pointflow train {card.name}",
        "mlflow.source.type": "LOCAL",
        "pointflow_run": card.runs[0].id,
        "classes": str(len(card.facts.get("classes", []))),
        "hardware": card.runs[0].hardware,
    }


def params(card: ModelCard) -> Iterator[tuple[str, str]]:
    return _flatten(card.settings | {"seed": card.runs[0].seed, "parameters": card.parameters})


def training_data(card: ModelCard) -> DatasetInput:
    source = json.dumps({"uri": f"data/shards/{card.settings['dataset']}"})
    dataset = Dataset(card.data_caption, _data_digest(card), "local", source)
    return DatasetInput(dataset, [InputTag("mlflow.data.context", "training")])


def curves(update: Update, logged: Metrics) -> Iterator[Metric]:
    """MLflow ignores a value that comes again with the same step and timestamp."""
    for line in update.run.history:
        if line.epoch > logged.get("epoch", 0):
            for key, value in [*line.metrics.items(), ("epoch", line.epoch)]:
                yield Metric(key, value, line.timestamp_ms, line.epoch)
    for at, sample in update.system.items():
        second = max(0, at - update.run.started_ms) // 1000
        yield from (Metric(key, value, at, second) for key, value in sample.items())


def scores(update: Update, results: Results, model_id: str) -> Iterator[Metric]:
    """The test's results. Those for the whole model also show on the model's page."""
    own, card = next(each for each in results.seeds if each.run_id == update.run.id), update.card
    overall = own.metrics | (results.costs.metrics if results.costs else {})
    # Numbered, since two class names can become one legal key.
    by_class = {
        f"per_class/{number:02} {_legal(name)}": next(iter(own.per_class[name].values()))
        for number, name in enumerate(card.scored_classes)
        if name in own.per_class
    }
    for key, value in (overall | by_class).items():
        links = (model_id, card.data_caption, _data_digest(card)) if key in overall else ()
        yield Metric(key, value, now_ms(), 0, *links)


def _data_digest(card: ModelCard) -> str:
    return card.provenance["data_hash"][:8]


def _flatten(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{_legal(key)}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value)
            yield prefix + _legal(key), without_credentials(text)


def _legal(key: str) -> str:
    return re.sub(r"[^\w\- ]", "_", key)[:100]
