"""Takes updates to MLflow on a thread of its own. What it cannot deliver waits in the outbox."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from threading import Event, RLock, Thread
from typing import TYPE_CHECKING, Any, Self

from filelock import FileLock

from pointflow.runtime.tracking.outbox import Outbox, Update
from pointflow.runtime.tracking.store import Store

if TYPE_CHECKING:
    from pointflow.runtime.tracking.writer import Writer

# All in seconds.
PAUSE = 1.0
RETRY = 15.0
ANSWER_WAIT = 3.0  # at the end of a stage, for a server's first answer
WRITE_WAIT = 600.0  # and then for each run, whose weights may cross a slow link


class Courier:
    """A failure is reported once, and never stops a stage."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.outbox = Outbox(store.folder / "outbox")
        self.updates: dict[str, Update] = {}  # each run's latest
        self.report: Path | None = None
        self._sent: dict[str, Update] = {}
        self._writer: Writer | None = None
        self._changing, self._closing = RLock(), Event()
        self._thread = Thread(target=self._work, daemon=True)
        self._due = math.inf  # when the thread's present call counts as hung
        self._warned = False

    def __enter__(self) -> Self:
        # Here, since importing MLflow on one thread and torch or Ray on another can deadlock.
        with self._forgiving():
            import_module("pointflow.runtime.tracking.writer")
            if self.store.is_file:
                self._connect()
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._closing.set()
        try:
            while self._thread.is_alive() and time.monotonic() < self._due:
                self._thread.join(0.05)
        finally:
            if self._thread.is_alive():
                self._warn("it did not answer in time")
            unsent = self._unsent()
            for update in unsent.values():
                with self._forgiving():
                    self.outbox.keep(update)
            self.outbox.release()
            for run_id in self.updates.keys() - unsent.keys():
                self.outbox.remove(run_id)

    def send(self, update: Update) -> None:
        run_id = update.run.id
        with self._changing:
            if earlier := self.updates.get(run_id) or self.outbox.read(run_id):
                sent = self._sent[run_id].system if run_id in self._sent else {}
                update.system |= {at: each for at, each in earlier.system.items() if at not in sent}
            self.updates[run_id] = update
            if update.status != "FINISHED":  # nothing else records it, should this process die
                with self._forgiving():
                    self.outbox.hold(run_id)
                    self.outbox.keep(update)

    def _unsent(self) -> dict[str, Update]:
        with self._changing:
            updates = self.updates.items()
            return {key: update for key, update in updates if self._sent.get(key) is not update}

    def _work(self) -> None:
        pause, last = PAUSE, False
        while not last:
            last, pause = self._closing.wait(pause), RETRY
            with self._forgiving():
                pause = PAUSE if self._deliver() else RETRY
            self._due = math.inf

    def _deliver(self) -> bool:
        """Whether all went through."""
        if not (self._unsent() or self.report or self.outbox.abandoned()):
            return True
        writer = self._reach()
        # Two processes that both missed a run in the store would both create it.
        with FileLock(self.store.folder / "writing.lock"):
            waiting = self.outbox.abandoned().items()
            updates = {key: each for key, each in waiting if key not in self.updates}
            updates |= self._unsent()
            mirrored = writer.search(updates.values()) if updates else {}
            with writer.writing(len(updates)):
                written = [self._write(each, mirrored.get(key)) for key, each in updates.items()]
            if report := self.report:
                writer.write_report(report)
                self.report = None
                writer.add_missing_models()
        return all(written)

    def _write(self, update: Update, mirrored: Any) -> bool:
        self._due = time.monotonic() + WRITE_WAIT
        try:
            self._connect().write(update, mirrored)
        except Exception as error:
            self._warn(error)
            self._reach()  # if the store still answers, the other runs need not wait
            return False
        self._sent[update.run.id] = update
        if update.run.id not in self.updates:
            self.outbox.remove(update.run.id)
        return True

    def _reach(self) -> "Writer":
        self._due = time.monotonic() + (WRITE_WAIT if self.store.is_file else ANSWER_WAIT)
        writer = self._connect()
        writer.list_experiments()
        self._due = time.monotonic() + WRITE_WAIT
        return writer

    def _connect(self) -> "Writer":
        from pointflow.runtime.tracking.writer import Writer

        self._writer = self._writer or Writer(self.store)
        return self._writer

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._warn(error)

    def _warn(self, cause: object) -> None:
        if not self._warned:
            self._warned = True
            print(
                f"Warning: MLflow was not updated ({self.store.describe(cause)}). Nothing is lost: "
                "the next stage that reaches it, such as `pointflow compare`, fills it in.",
                file=sys.stderr,
            )
