"""Finds a run in MLflow, and fetches what it keeps of its origin."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mlflow.exceptions import MlflowException

from pointflow.config.settings import suggest
from pointflow.errors import InputError
from pointflow.records import ModelCard
from pointflow.runtime.tracking.store import Store
from pointflow.runtime.tracking.writer import SNAPSHOT_FOLDER, Writer
from pointflow.storage import file_digest

_SHORTEST_ID = 6


class LoggedRun:
    def __init__(self, store: Store, wanted: str) -> None:
        """`wanted` is its name, its id, or the start of its id."""
        self._store = store
        with self._explained():
            writer = Writer(store)
            writer.list_experiments()
            runs = writer.runs("tags.pointflow_run LIKE '%'")
        found = [
            run
            for run in runs
            if wanted == run.info.run_name
            or (len(wanted) >= _SHORTEST_ID and run.info.run_id.startswith(wanted))
        ]
        if not found:
            recent = dict.fromkeys(run.info.run_name for run in runs[:20])
            raise InputError(f"MLflow has no run `{wanted}`. {suggest(wanted, recent)}")
        if len(found) > 1:
            ids = ", ".join(run.info.run_id for run in found[:10])
            raise InputError(f"{len(found)} runs fit `{wanted}`. Give an id, newest first: {ids}.")
        self._client, self.id, self.name = (
            writer.client,
            found[0].info.run_id,
            found[0].info.run_name,
        )
        self.tags: dict[str, str] = found[0].data.tags

    def snapshot(self, scratch: Path) -> Path | None:
        """The zip file, checked against the hash that training recorded."""
        if not (digest := self.tags.get("snapshot")):
            return None
        file = self._store.snapshot(digest)
        if file.exists() and file_digest(file) == digest:
            return file
        if self.tags.get("snapshot_sha256") != digest:  # it came by `dvc pull`
            return None
        if file_digest(file := self._fetch(f"{SNAPSHOT_FOLDER}/{file.name}", scratch)) != digest:
            raise InputError(f"The snapshot of {self.name} is damaged: its hash is not {digest}.")
        return file

    def card(self, scratch: Path) -> ModelCard:
        if "weights_sha256" not in self.tags:
            raise InputError(
                f"{self.name} left neither a snapshot nor a model, so it cannot be restored. "
                "Its settings are on its page in MLflow."
            )
        return ModelCard.read(self._fetch(f"model/{ModelCard.file_name}", scratch).parent)

    def _fetch(self, artifact: str, scratch: Path) -> Path:
        with self._explained():
            return Path(self._client.download_artifacts(self.id, artifact, str(scratch)))

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except MlflowException as error:
            raise InputError(
                f"MLflow cannot be read ({self._store.describe(error)}). "
                "Check runtime.tracking_uri, or try again later."
            ) from None
