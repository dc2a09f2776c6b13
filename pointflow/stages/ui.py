"""Opens the MLflow dashboard."""

import webbrowser

from pointflow.config.project import Project
from pointflow.errors import InputError
from pointflow.runtime.tracking.courier import Courier
from pointflow.runtime.tracking.store import dashboard, find_store
from pointflow.stages.display import say

# MLflow otherwise opens on its pages for language models, which show no training runs.
_FIRST_PAGE = "/#/experiments?workflowType=machine_learning"


def ui(project: Project, port: int, browser: bool) -> None:
    store = find_store(project)
    if store.is_server:
        with Courier(store):
            _point_to(store.redacted(store.uri), browser)
        return
    log = project.mlflow / "dashboard.log"
    # The courier delivers what stages left behind, such as the end of a run whose machine died.
    with Courier(store), dashboard(store, port, log) as server:
        _point_to(f"http://127.0.0.1:{port}", browser)
        say("Ctrl-C stops it.")
        if server.wait():
            raise InputError(f"MLflow's dashboard stopped. {log} says why.")


def _point_to(address: str, browser: bool) -> None:
    address = address.rstrip("/") + _FIRST_PAGE
    say(f"The dashboard is at {address}")
    if browser:
        webbrowser.open(address)
