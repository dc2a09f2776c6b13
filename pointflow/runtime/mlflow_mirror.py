"""Mirrors the record in the DVC outputs to MLflow. Every update is safe to repeat."""

import json
import re
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from filelock import FileLock

from pointflow.config.project import Project
from pointflow.records import ModelCard, Results, Run, SeedScores
from pointflow.runtime.mlflow_store import find_store, without_credentials
from pointflow.storage import file_digest, json_digest

_RETRY_SECONDS = 60
# The dashboard then opens an experiment on its runs, and not on a language model's traces.
_TRAINING_KIND = {"mlflow.experimentKind": "custom_model_development"}


class Mirror:
    """Updates run on a thread of their own. A failed one is reported, and never stops a stage."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.store = find_store(project)
        self._thread = ThreadPoolExecutor(1)
        self._client: Any = None
        self._unfinished: set[str] = set()
        self._failed_at: float | None = None

    def __enter__(self) -> Self:
        # Here, since importing MLflow on one thread and torch or Ray on another can deadlock.
        self._attempt(lambda: None)
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._thread.shutdown()
        status = "FAILED" if isinstance(error, Exception) else "KILLED"
        for run_id in self._unfinished:
            self._attempt(self._client.set_terminated, run_id, status)

    def show_progress(self, card: ModelCard, run: Run) -> None:
        self._thread.submit(self._attempt, self._update_progress, card, run)

    def show_outputs(self, folder: Path, card: ModelCard, results: Results | None = None) -> None:
        """An experiment's trained runs, and their test results if it has them."""
        for run in card.runs:
            self._thread.submit(self._attempt, self._update_outputs, folder, card, run, results)

    def show_report(self, folder: Path) -> None:
        """The comparison of all experiments."""
        self._thread.submit(self._attempt, self._update_report, folder)

    def _update_report(self, folder: Path) -> None:
        experiment = self._experiment("Comparison reports")
        found = self._client.search_runs([experiment])
        run_id = (found[0] if found else self._client.create_run(experiment)).info.run_id
        self._client.log_artifacts(run_id, folder)
        self._client.set_terminated(run_id)

    def _attempt(self, update: Callable[..., object], *arguments: Any) -> None:
        if self._failed_at and time.monotonic() - self._failed_at < _RETRY_SECONDS:
            return
        try:
            self._client = self._client or self._connect()
            update(*arguments)
        except Exception as error:
            if not self._failed_at:
                cause = without_credentials(str(error)).partition("\n")[0]
                print(
                    f"Warning: MLflow was not updated ({cause}). "
                    "Nothing is lost: `pointflow compare` fills in what it missed.",
                    file=sys.stderr,
                )
            self._failed_at = time.monotonic()

    def _connect(self) -> Any:
        from mlflow import MlflowClient

        # Two processes that create a store's tables at once would damage it.
        with FileLock(self.project.mlflow / "opening.lock"):
            return MlflowClient(self.store.uri)

    def _update_progress(self, card: ModelCard, run: Run) -> None:
        run_id = self._update_history(card, run).info.run_id
        if run_id not in self._unfinished:
            self._client.update_run(run_id, status="RUNNING")
            self._unfinished.add(run_id)

    def _update_outputs(
        self, folder: Path, card: ModelCard, run: Run, results: Results | None
    ) -> None:
        client, mirrored = self._client, self._update_history(card, run)
        run_id, tags = mirrored.info.run_id, mirrored.data.tags
        # Each tag is set last, so that an interrupted upload is done again.
        if tags.get("weights_sha256") != run.weights_sha256:
            own_card = card.model_copy(update={"runs": [run]}).model_dump(mode="json")
            client.log_dict(run_id, own_card, f"model/{card.file_name}")
            client.log_artifact(run_id, folder / "model" / run.weights_file, "model")
            client.set_tag(run_id, "weights_sha256", run.weights_sha256)
        if results:
            scores = next(scores for scores in results.seeds if scores.run_id == run.id)
            self._update_results(mirrored, folder / "figures", results, scores)
        if mirrored.info.status != "FINISHED":
            ended = run.history[-1].timestamp_ms if run.history else run.started_ms
            client.set_terminated(run_id, "FINISHED", ended)
        self._unfinished.discard(run_id)

    def _update_results(
        self, mirrored: Any, figures: Path, results: Results, scores: SeedScores
    ) -> None:
        from mlflow.entities import Metric

        client, run_id = self._client, mirrored.info.run_id
        digest = json_digest([results.model_dump(), *map(file_digest, sorted(figures.iterdir()))])
        if mirrored.data.tags.get("results_sha256") == digest:
            return
        now = time.time_ns() // 10**6
        changed = [
            Metric(key, value, now, step=0)
            for key, value in _test_metrics(scores)
            if mirrored.data.metrics.get(key) != value
        ]
        client.log_batch(run_id, changed)
        client.log_dict(run_id, scores.per_class, "per_class.json")
        client.log_artifacts(run_id, figures, "figures")
        client.set_tag(run_id, "protocol", results.protocol)
        client.set_tag(run_id, "results_sha256", digest)

    def _update_history(self, card: ModelCard, run: Run) -> Any:
        """Finds or creates the MLflow run, and adds what it lacks of settings and curves."""
        from mlflow.entities import Metric, Param, RunTag

        mirrored = self._find(card, run)
        logged = mirrored.data
        # MLflow ignores a value that comes again with the same step and timestamp.
        metrics = [
            Metric(key, value, line.timestamp_ms, line.epoch)
            for line in run.history
            if line.epoch > logged.metrics.get("epoch", 0)
            for key, value in [*line.metrics.items(), ("epoch", line.epoch)]
        ]
        settings = card.settings | {"seed": run.seed, "parameters": card.parameters}
        params = [Param(*each) for each in _flatten(settings) if each[0] not in logged.params]
        tags = [
            RunTag(*each) for each in _tags(card, run).items() if each not in logged.tags.items()
        ]
        if metrics or params or tags:
            self._client.log_batch(mirrored.info.run_id, metrics, params, tags)
        return mirrored

    def _find(self, card: ModelCard, run: Run) -> Any:
        """By our own id, which outlives any one store."""
        experiment = self._experiment(card.settings["dataset"])
        found = self._client.search_runs([experiment], f"tags.pointflow_run = '{run.id}'")
        if found:
            return found[0]
        name = card.name if card.settings["seeds"] == 1 else f"{card.name} (seed {run.seed})"
        return self._client.create_run(experiment, run.started_ms, {"pointflow_run": run.id}, name)

    def _experiment(self, dataset: str) -> str:
        experiment = self._client.get_experiment_by_name(dataset)
        if experiment is None:
            return self._client.create_experiment(dataset, self.store.artifacts, _TRAINING_KIND)
        if experiment.lifecycle_stage == "deleted":  # its name stays taken
            self._client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id


def _tags(card: ModelCard, run: Run) -> dict[str, str]:
    commit = card.provenance.get("git_commit")
    return {
        **card.provenance,
        **({"mlflow.source.git.commit": commit} if commit else {}),
        "experiment": card.name,
        "family": card.settings["model"]["name"],
        "seed": str(run.seed),
        "hardware": run.hardware,
        "data": "generated" if card.generated else "real",
    }


def _flatten(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{_legal(key)}.")
        else:
            yield prefix + _legal(key), value if isinstance(value, str) else json.dumps(value)


def _test_metrics(scores: SeedScores) -> Iterator[tuple[str, float]]:
    yield from scores.metrics.items()
    # Numbered, since two class names can become one legal key.
    for number, (name, metrics) in enumerate(scores.per_class.items()):
        yield f"per_class/{number:02} {_legal(name)}", next(iter(metrics.values()))


def _legal(key: str) -> str:
    return re.sub(r"[^\w\- ]", "_", key)[:100]
