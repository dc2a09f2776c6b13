"""Lets a project's own store follow it when it is moved or copied.

MLflow records each artifact's absolute path, and has no call that changes one.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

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


def follow_move(database: Path, artifacts: Path) -> None:
    new = artifacts.as_uri()
    with closing(sqlite3.connect(database, timeout=20)) as store, store:
        runs = store.execute(_ELSEWHERE, [new]).fetchall()
        # Not those whose files are not here: another project may log to this store too.
        for old in {place for place, run in runs if (artifacts / run).exists()}:
            for table, column in _PATHS:
                change = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                store.execute(f"{change} WHERE instr({column}, ?) = 1", [old, new, old])
