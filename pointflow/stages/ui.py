"""Opens the MLflow dashboard."""

import webbrowser

from pointflow.config.project import Project
from pointflow.runtime.mlflow_store import dashboard, find_store, without_credentials
from pointflow.stages.display import say


def ui(project: Project, port: int, browser: bool) -> None:
    store = find_store(project)
    if store.is_server:
        _point_to(without_credentials(store.uri), browser)
        return
    with dashboard(store, port) as server:
        _point_to(f"http://127.0.0.1:{port}", browser)
        say("Ctrl-C stops it.")
        server.wait()


def _point_to(address: str, browser: bool) -> None:
    say(f"The dashboard is at {address}")
    if browser:
        webbrowser.open(address)
