"""Adds to an MLflow store what it lacks of a run. Importing this imports MLflow."""

import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, LoggedModelOutput, Metric, Param, RunTag, ViewType
from mlflow.entities import Run as Mirrored
from mlflow.exceptions import MlflowException

from pointflow.errors import InputError
from pointflow.records import ModelCard, Results
from pointflow.runtime.tracking import names
from pointflow.runtime.tracking.flavour import write_flavour
from pointflow.runtime.tracking.names import Tags
from pointflow.runtime.tracking.outbox import Update
from pointflow.runtime.tracking.sqlite import Database
from pointflow.runtime.tracking.store import DATABASE, Store
from pointflow.runtime.tracking.views import leaderboard
from pointflow.storage import file_digest, json_digest

REPORTS = "Comparison reports"  # no dataset's name has a space
SNAPSHOT_FOLDER = "snapshot"

# The dashboard then opens an experiment on its runs, and not on a language model's traces.
_TRAINING_KIND = {"mlflow.experimentKind": "custom_model_development"}
_LACKS_MODEL = "tags.weights_sha256 LIKE '%' AND tags.model_id IS NULL"
_PAGE = 1000
_MANY = 4  # runs


class Writer:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._experiments: dict[str, Experiment] = {}
        # Two processes that create a store's tables at once would damage it.
        with FileLock(store.folder / "opening.lock"):
            self.client = MlflowClient(store.uri)
        self._database = Database(store.folder / DATABASE) if store.is_projects_own else None
        if self._database:
            self._database.follow_move(store.folder / "artifacts")

    def writing(self, runs: int) -> AbstractContextManager[None]:
        return self._database.filling() if self._database and runs >= _MANY else nullcontext()

    def list_experiments(self) -> None:
        found = _all(partial(self.client.search_experiments, ViewType.ALL))
        self._experiments = {each.name: each for each in found}

    def search(self, updates: Collection[Update]) -> dict[str, Mirrored]:
        """By our own ids, which outlive any one store. An experiment's seeds share a prefix."""
        for dataset in {each.card.settings["dataset"] for each in updates}:
            self._experiment(dataset)  # first, since restoring it brings its runs back
        prefix = os.path.commonprefix([each.run.id for each in updates])  # noqa: RUF071
        found = self.runs(f"tags.pointflow_run LIKE '{prefix}%'")
        return {each.data.tags["pointflow_run"]: each for each in found}

    def runs(self, where: str) -> list[Mirrored]:
        experiments = self._experiments.values()
        active = [each.experiment_id for each in experiments if each.lifecycle_stage == "active"]
        return list(_all(partial(self.client.search_runs, active, where))) if active else []

    def write(self, update: Update, mirrored: Mirrored | None) -> None:
        card, run = update.card, update.run
        if mirrored is None:
            experiment, tags = self._experiment(card.settings["dataset"]), names.tags(card)
            mirrored = self.client.create_run(
                experiment, run.started_ms, tags, names.run_name(card)
            )
        run_id, logged = mirrored.info.run_id, mirrored.data
        if not (mirrored.inputs and mirrored.inputs.dataset_inputs):
            self.client.log_inputs(run_id, [names.training_data(card)])
        metrics = list(names.curves(update, logged.metrics))
        if self._database:
            metrics = self._database.add_history(run_id, metrics)
        # An upload's tag is set after it, so that an interrupted one is done again.
        tags = names.tags(card) | self._upload_snapshot(mirrored, card)
        if update.status == "FINISHED":
            tags |= self._upload_model(mirrored, update)
        if update.results:
            tags |= self._upload_results(mirrored, update, update.results)
            scores = names.scores(update, update.results, tags["model_id"])
            metrics += self._new_scores(mirrored, scores)
            self._add_leaderboard(card, update.results)
        self.client.log_batch(
            run_id,
            metrics,
            [Param(*each) for each in names.params(card) if each[0] not in logged.params],
            [RunTag(*each) for each in tags.items() if each not in logged.tags.items()],
        )
        self._set_status(mirrored, update)

    def add_missing_models(self) -> None:
        """Earlier releases logged a model's files alone, and its outputs may be gone by now."""
        for mirrored in self.runs(_LACKS_MODEL):
            with TemporaryDirectory() as scratch, suppress(MlflowException, InputError, OSError):
                model = self.client.download_artifacts(mirrored.info.run_id, "model", scratch)
                card = ModelCard.read(Path(model))
                self.write(Update(card=card, status="FINISHED", folder=Path(scratch)), mirrored)

    def write_report(self, folder: Path) -> None:
        """Each project, and each of its DVC experiments, has one run for its latest report."""
        name = names.with_dvc_experiment(
            self.store.folder.parents[1].name, os.environ.get("DVC_EXP_NAME")
        )
        key, experiment = json_digest(name), self._experiment(REPORTS)
        found = self.client.search_runs([experiment], f"tags.pointflow_report = '{key}'")
        tags = {"pointflow_report": key, "mlflow.source.name": "pointflow compare"}
        run = found[0] if found else self.client.create_run(experiment, None, tags, name)
        if run.data.tags.get("report_sha256") != (digest := _folder_digest(folder)):
            self.client.log_artifacts(run.info.run_id, str(folder))
            self.client.set_terminated(run.info.run_id)
            self.client.set_tag(run.info.run_id, "report_sha256", digest)

    def _experiment(self, name: str) -> str:
        known = self._experiments.get(name)
        if known and known.lifecycle_stage == "active":
            return known.experiment_id
        if known:  # a deleted one's name stays taken
            self.client.restore_experiment(known.experiment_id)
        elif not self.client.get_experiment_by_name(name):  # another process may have made it
            self.client.create_experiment(name, self.store.artifacts, _TRAINING_KIND)
        self.list_experiments()
        return self._experiments[name].experiment_id

    def _upload_snapshot(self, mirrored: Mirrored, card: ModelCard) -> Tags:
        digest = card.provenance.get("snapshot")
        if not digest or not self.store.snapshot(digest).exists():  # as after `dvc pull`
            return {}
        if mirrored.data.tags.get("snapshot_sha256") != digest:
            file = str(self.store.snapshot(digest))
            self.client.log_artifact(mirrored.info.run_id, file, SNAPSHOT_FOLDER)
        return {"snapshot_sha256": digest}

    def _upload_model(self, mirrored: Mirrored, update: Update) -> Tags:
        client, card, run, info = self.client, update.card, update.run, mirrored.info
        if model_id := mirrored.data.tags.get("model_id"):
            return {"model_id": model_id}
        if mirrored.outputs and mirrored.outputs.model_outputs:
            model_id = mirrored.outputs.model_outputs[0].model_id
        else:
            model_id = client.create_logged_model(
                info.experiment_id, names.model_name(card), info.run_id, names.description(card)
            ).model_id
            client.log_outputs(info.run_id, [LoggedModelOutput(model_id, run.kept_epoch)])
        with TemporaryDirectory() as scratch:
            folder = Path(scratch)
            (folder / card.file_name).write_bytes(card.model_dump_json(indent=2).encode())
            shutil.copy(update.folder / "model" / run.weights_file, folder)
            write_flavour(folder, card, info.run_id, model_id)
            # MLflow keeps a run's artifacts and its list of models apart.
            client.log_artifacts(info.run_id, scratch, "model")
            client.log_model_artifacts(model_id, scratch)
        client.finalize_logged_model(model_id, "READY")
        return {"model_id": model_id, "weights_sha256": run.weights_sha256}

    def _upload_results(self, mirrored: Mirrored, update: Update, results: Results) -> Tags:
        run_id, figures = mirrored.info.run_id, update.folder / "figures"
        digest = json_digest([results.model_dump_json(), _folder_digest(figures)])
        if mirrored.data.tags.get("results_sha256") != digest:
            scores = next(each for each in results.seeds if each.run_id == update.run.id)
            self.client.log_dict(run_id, scores.per_class, "per_class.json")
            self.client.log_artifacts(run_id, str(figures), "figures")
        tags = {"protocol": results.protocol, "results_sha256": digest}
        if costs := results.costs:
            tags |= {"inference_unit": costs.inference_unit, "test_hardware": costs.hardware}
        return tags

    def _new_scores(self, mirrored: Mirrored, scores: Iterable[Metric]) -> Iterator[Metric]:
        for score in scores:
            if mirrored.data.metrics.get(score.key) != score.value:
                yield score
            elif score.model_id and "model_id" not in mirrored.data.tags:
                # The run is older than its model's page. Its own timestamp doubles nothing.
                history = self.client.get_metric_history(mirrored.info.run_id, score.key)
                at = max(each.timestamp for each in history)
                yield Metric.from_dictionary(score.to_dictionary() | {"timestamp": at})

    def _add_leaderboard(self, card: ModelCard, results: Results) -> None:
        experiment = self._experiments[card.settings["dataset"]]
        tag, view = leaderboard(card.settings["task"], results)
        if tag not in experiment.tags:
            self.client.set_experiment_tag(experiment.experiment_id, tag, view)
            experiment.tags[tag] = view

    def _set_status(self, mirrored: Mirrored, update: Update) -> None:
        run, run_id = update.run, mirrored.info.run_id
        if mirrored.info.status in (update.status, "FINISHED"):
            return
        if update.status == "RUNNING":
            self.client.update_run(run_id, status="RUNNING")
            return
        trained = run.history[-1].timestamp_ms if run.history else run.started_ms
        ended = trained if update.status == "FINISHED" else update.seen_ms
        self.client.set_terminated(run_id, update.status, ended)


def _all(search: Callable[..., Any]) -> Iterator[Any]:
    yield from (page := search(max_results=_PAGE))
    while page.token:
        yield from (page := search(max_results=_PAGE, page_token=page.token))


def _folder_digest(folder: Path) -> str:
    files = filter(Path.is_file, folder.rglob("*"))
    return json_digest({file.relative_to(folder).as_posix(): file_digest(file) for file in files})
