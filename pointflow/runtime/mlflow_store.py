"""Which MLflow store a project uses, and its dashboard."""

import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pointflow.config.project import Project
from pointflow.errors import InputError

_PRIVATE = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",  # or the dashboard fetches a catalogue of language models
}
_DEFAULTS = {
    # MLflow's own retries would hold a stage up for minutes when a server is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}


@dataclass(frozen=True)
class Store:
    uri: str
    artifacts: str | None  # None where a server decides

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))


def find_store(project: Project) -> Store:
    """Also sets MLflow's switches, so call this before importing it."""
    os.environ.update(_DEFAULTS | dict(os.environ) | _PRIVATE)
    project.mlflow.mkdir(parents=True, exist_ok=True)
    chosen = project.params.runtime.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
    # SQLAlchemy decodes the path, and would end it at a question mark.
    database = str(project.mlflow / "mlflow.db").replace("%", "%25").replace("?", "%3F")
    uri = chosen or f"sqlite:///{database}"
    keeps_artifacts = uri.startswith(("http", "databricks"))
    return Store(uri, None if keeps_artifacts else (project.mlflow / "artifacts").as_uri())


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


@contextmanager
def dashboard(store: Store, port: int, log: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Serves the store on loopback, and enters once the server answers."""
    if _is_listening(port):
        raise InputError(f"Port {port} is in use. Choose another with --port.")
    command = [sys.executable, "-m", "mlflow", "server", "--host", "127.0.0.1", "--port", str(port)]
    command += ["--workers", "1", "--no-serve-artifacts", "--uvicorn-opts", "--log-level warning"]
    # In the environment, since the URI may hold a password and a command line is public.
    environment = os.environ | {"MLFLOW_BACKEND_STORE_URI": store.uri}
    # If it finds a `docker` program, the server connects to Docker to remove old containers.
    environment["PATH"] = ""
    if store.artifacts:
        environment["MLFLOW_DEFAULT_ARTIFACT_ROOT"] = store.artifacts
    with (
        log.open("wb") as output,
        subprocess.Popen(command, env=environment, stdout=output, stderr=output) as server,
    ):
        try:
            while not _is_listening(port):
                if server.poll() is not None:
                    raise InputError(f"MLflow's dashboard did not start. {log} says why.")
                time.sleep(0.2)
            yield server
        finally:
            server.terminate()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
