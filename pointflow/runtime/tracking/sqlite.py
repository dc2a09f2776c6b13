"""What MLflow has no call for, done directly on a project's own SQLite store."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from mlflow.entities import Metric
from sqlalchemy import Pool, event

_PATHS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
)
_ELSEWHERE = """
    SELECT artifact_location, run_uuid FROM experiments JOIN runs USING (experiment_id)
    WHERE artifact_location != ? AND artifact_location LIKE '%/.pointflow/mlflow/artifacts'
"""
_ADD_METRIC = """
    INSERT INTO metrics (run_uuid, key, value, timestamp, step) VALUES (?, ?, ?, ?, ?)
    ON CONFLICT DO NOTHING
"""


class Database:
    def __init__(self, file: Path) -> None:
        self._file, self._synchronous = file, "FULL"

    def follow_move(self, artifacts: Path) -> None:
        """MLflow records absolute paths, which go stale when a project is moved or copied."""
        new = artifacts.as_uri()
        with self._transaction() as store:
            runs = store.execute(_ELSEWHERE, [new]).fetchall()
            # Not those whose files are not here: another project may log to this store too.
            for old in {place for place, run in runs if (artifacts / run).exists()}:
                for table, column in _PATHS:
                    change = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                    store.execute(f"{change} WHERE instr({column}, ?) = 1", [old, new, old])

    def add_history(self, run_id: str, curves: list[Metric]) -> list[Metric]:
        """Adds all but each curve's last value, and returns those: MLflow indexes them itself."""
        last = {each.key: each for each in curves}
        if earlier := [each for each in curves if each is not last[each.key]]:
            rows = [(run_id, each.key, each.value, each.timestamp, each.step) for each in earlier]
            with self._transaction() as store:
                store.executemany(_ADD_METRIC, rows)
        return list(last.values())

    @contextmanager
    def filling(self) -> Iterator[None]:
        """If the store is empty, and so has nothing to lose, no write waits for the disk."""
        with self._transaction() as store:
            empty = not store.execute("SELECT 1 FROM runs LIMIT 1").fetchone()
        hurried: set[Any] = set()

        def hurry(connection: Any, *_: object) -> None:
            if empty and isinstance(connection, sqlite3.Connection):
                connection.execute("PRAGMA synchronous = OFF")
                hurried.add(connection)

        event.listen(Pool, "checkout", hurry)
        self._synchronous = "OFF" if empty else "FULL"
        try:
            yield
        finally:
            event.remove(Pool, "checkout", hurry)
            self._synchronous = "FULL"
            for connection in hurried:
                connection.execute("PRAGMA synchronous = FULL")

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self._file, timeout=20)) as store, store:
            store.execute(f"PRAGMA synchronous = {self._synchronous}")
            yield store
