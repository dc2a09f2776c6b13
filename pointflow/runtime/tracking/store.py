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
from threading import Thread
from urllib.parse import parse_qsl, quote_plus, unquote

from pointflow.config.project import Project
from pointflow.errors import InputError
from pointflow.storage import without_credentials

DATABASE = "mlflow.db"

_PRIVATE = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",  # or the dashboard fetches a catalogue of language models
}
_DEFAULTS = {
    # MLflow's own retries take minutes, and can create a run twice. The courier tries again.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "MLFLOW_LOGGING_LEVEL": "CRITICAL",  # its errors are also raised, and we show those redacted
    "MLFLOW_DISABLE_AGENT_HINT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_AI_GATEWAY": "false",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
}
_SECRET_NAME = re.compile("password|secret|token|key", re.IGNORECASE)


@dataclass(frozen=True)
class Store:
    uri: str
    folder: Path  # the project's, whichever store it uses

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    @property
    def is_file(self) -> bool:
        return self.uri.startswith("sqlite:")

    @property
    def is_projects_own(self) -> bool:
        return self.uri == _own_uri(self.folder)

    @property
    def artifacts(self) -> str | None:
        """None where a server decides."""
        keeps_its_own = self.uri.startswith(("http", "databricks"))
        return None if keeps_its_own else (self.folder / "artifacts").as_uri()

    def snapshot(self, digest: str) -> Path:
        return snapshot_path(self.folder, digest)

    def redacted(self, text: str) -> str:
        """Errors quote the URI and the headers, in whole or in part."""
        secrets = re.findall(r"://[^:/@]*:(.+)@", self.uri)
        others = [value for _, value in parse_qsl(self.uri.partition("?")[2])]
        others += [value for name, value in os.environ.items() if _SECRET_NAME.search(name)]
        secrets += [each for each in others if len(each) > len("false")]
        text = without_credentials(text)
        for secret in sorted(filter(None, map(str.strip, secrets)), key=len, reverse=True):
            for spelling in (secret, unquote(secret), quote_plus(secret)):
                text = text.replace(spelling, "***")
        return text

    def describe(self, error: object) -> str:
        return self.redacted(str(error)).strip().partition("\n")[0][:300]


def find_store(project: Project) -> Store:
    """Also sets MLflow's switches, so call this before importing it."""
    os.environ.update(_DEFAULTS | dict(os.environ) | _PRIVATE)
    project.mlflow.mkdir(parents=True, exist_ok=True)
    chosen = project.params.runtime.tracking_uri or os.environ.get("MLFLOW_TRACKING_URI")
    return Store(chosen or _own_uri(project.mlflow), project.mlflow)


def _own_uri(folder: Path) -> str:
    # SQLAlchemy decodes the path, and would end it at a question mark.
    return "sqlite:///" + str(folder / DATABASE).replace("%", "%25").replace("?", "%3F")


def snapshot_path(mlflow_folder: Path, digest: str) -> Path:
    """Beside the store and not in it, so that a deleted store can be refilled."""
    return mlflow_folder.with_name("snapshots") / Path(f"{digest}.zip").name


@contextmanager
def dashboard(store: Store, port: int, log: Path) -> Iterator[subprocess.Popen[str]]:
    """Serves the store on loopback, and enters once the server answers."""
    if _is_listening(port):
        raise InputError(f"Port {port} is in use. Choose another with --port.")
    command = [sys.executable, "-m", "pointflow.runtime.tracking.server", str(port)]
    command.append(store.artifacts or "")
    # In the environment, since the URI may hold a password and a command line is public.
    environment = os.environ | {"MLFLOW_TRACKING_URI": store.uri, "MLFLOW_LOGGING_LEVEL": "ERROR"}
    # If it finds a `docker` program, the server connects to Docker to remove old containers.
    environment["PATH"] = ""
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace"
    ) as server:
        (scribe := Thread(target=_copy_output, args=(server, store, log), daemon=True)).start()
        try:
            while not _is_listening(port):
                if server.poll() is not None:
                    raise InputError(f"MLflow's dashboard did not start. {log} says why.")
                time.sleep(0.2)
            yield server
        finally:
            server.terminate()
            scribe.join(5)


def _copy_output(server: subprocess.Popen[str], store: Store, log: Path) -> None:
    with log.open("w", buffering=1, encoding="utf-8") as file:
        for line in server.stdout or ():
            file.write(store.redacted(line))


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
