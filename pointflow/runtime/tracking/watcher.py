"""A small process that outlives a killed training, to tell MLflow what became of it."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def watched(uri: str, folder: Path) -> Iterator[None]:
    with subprocess.Popen(
        [sys.executable, "-m", __name__, str(folder)],
        env=os.environ | {"MLFLOW_TRACKING_URI": uri},  # a command line is public
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # so that it survives a kill of the whole group
    ) as watcher:
        try:
            yield
        finally:
            watcher.kill()


def _watch(folder: Path) -> None:
    sys.stdin.read()  # ends when the other end's process does
    from pointflow.runtime.tracking.courier import Courier
    from pointflow.runtime.tracking.store import Store

    with Courier(Store(os.environ["MLFLOW_TRACKING_URI"], folder)):
        pass


if __name__ == "__main__":
    _watch(Path(sys.argv[1]))
