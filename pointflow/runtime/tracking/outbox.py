"""What MLflow has yet to learn of each run, kept on disk so that it outlives the process."""

import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

from filelock import BaseFileLock, FileLock, Timeout
from pydantic import BaseModel, Field, ValidationError

from pointflow.records import Metrics, ModelCard, Results, Run
from pointflow.storage import whole_folder, write_file

_FILE = "update.json"


def now_ms() -> int:
    return time.time_ns() // 10**6


class Update(BaseModel):
    """All that is known of one run, so that it replaces any earlier update."""

    card: ModelCard  # with this run alone
    status: Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]
    results: Results | None = None
    system: dict[int, Metrics] = {}  # by timestamp
    seen_ms: int = Field(default_factory=now_ms)
    folder: Path = Field(default=Path(), exclude=True)  # with a finished run's model and figures

    @property
    def run(self) -> Run:
        return self.card.runs[0]


class Outbox:
    """A folder for each run. The process that trains a run holds its lock, until it ends."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._held: dict[str, BaseFileLock] = {}

    def hold(self, run_id: str) -> None:
        if run_id not in self._held:
            self._held[run_id] = self._lock(run_id)
            self._held[run_id].acquire()

    def release(self) -> None:
        while self._held:
            self._held.popitem()[1].release()

    def keep(self, update: Update) -> None:
        entry, weights = self.folder / update.run.id, update.run.weights_file
        if update.status == "FINISHED" and not (entry / "model" / weights).exists():
            with whole_folder(entry / "model") as model:
                shutil.copyfile(update.folder / "model" / weights, model / weights)
        if update.results:
            with whole_folder(entry / "figures") as figures:
                shutil.copytree(update.folder / "figures", figures, dirs_exist_ok=True)
        write_file(entry / _FILE, update.model_dump_json())

    def read(self, run_id: str) -> Update | None:
        entry = self.folder / run_id
        with suppress(FileNotFoundError, ValidationError):
            update = Update.model_validate_json((entry / _FILE).read_bytes())
            return update.model_copy(update={"folder": entry})
        return None

    def abandoned(self) -> dict[str, Update]:
        """What other processes left. A run that was training, and that none holds, was killed."""
        found = {}
        for file in sorted(self.folder.glob(f"*/{_FILE}")):
            with suppress(Timeout), self._lock(file.parent.name).acquire(blocking=False):
                if update := self.read(file.parent.name):
                    update.status = "KILLED" if update.status == "RUNNING" else update.status
                    found[update.run.id] = update
        return found

    def remove(self, run_id: str) -> None:
        """Unless the run is in training."""
        if (self.folder / run_id).exists():
            with suppress(Timeout), self._lock(run_id).acquire(blocking=False):
                shutil.rmtree(self.folder / run_id, ignore_errors=True)

    def _lock(self, run_id: str) -> BaseFileLock:
        return FileLock(self.folder / run_id / "training.lock", thread_local=False)
