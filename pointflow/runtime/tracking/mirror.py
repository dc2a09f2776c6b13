"""Mirrors the record in the DVC outputs to MLflow. Every update is safe to repeat."""

from contextlib import ExitStack
from pathlib import Path
from threading import RLock
from types import TracebackType
from typing import Any, Self

from pointflow.config.project import Project
from pointflow.records import ModelCard, Results, Run
from pointflow.runtime.tracking.courier import Courier
from pointflow.runtime.tracking.outbox import Update, now_ms
from pointflow.runtime.tracking.store import find_store
from pointflow.runtime.tracking.system import Gauges, repeated
from pointflow.runtime.tracking.watcher import watched


class Mirror:
    """No `show_` method waits for MLflow, or fails with it."""

    def __init__(self, project: Project) -> None:
        self._courier = Courier(find_store(project))
        self._watching, self._sampling = ExitStack(), ExitStack()
        self._training: str | None = None  # the id of the run that the machine is busy with
        self._changing = RLock()

    def __enter__(self) -> Self:
        self._courier.__enter__()
        self._gauges = Gauges()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        with self._watching:
            self._sampling.close()
            status = "FAILED" if isinstance(error, Exception) else "KILLED"
            for run_id, update in list(self._courier.updates.items()):
                if update.status == "RUNNING":
                    self._amend(run_id, status=status)
            self._courier.__exit__()

    def show_progress(self, card: ModelCard, run: Run) -> None:
        with self._changing:
            self._courier.send(Update(card=_alone(card, run), status="RUNNING"))
            if self._training is None:
                store = self._courier.store
                self._watching.enter_context(watched(store.uri, store.folder))
                self._sampling.enter_context(repeated(self._sample))
            if self._training != run.id:
                self._training = run.id
                self._sample()

    def show_outputs(self, folder: Path, card: ModelCard, results: Results | None = None) -> None:
        """An experiment's trained runs, and their test results if it has them."""
        self._sampling.close()
        for run in card.runs:
            own = _alone(card, run)
            self._courier.send(Update(card=own, status="FINISHED", results=results, folder=folder))

    def show_report(self, folder: Path) -> None:
        """The comparison of all experiments."""
        self._courier.report = folder

    def _sample(self) -> None:
        with self._changing:
            assert self._training
            self._amend(self._training, system={now_ms(): self._gauges.read()})

    def _amend(self, run_id: str, **changes: Any) -> None:
        fresh = {"seen_ms": now_ms(), "system": {}}
        self._courier.send(self._courier.updates[run_id].model_copy(update=fresh | changes))


def _alone(card: ModelCard, run: Run) -> ModelCard:
    return card.model_copy(update={"runs": [run]})
