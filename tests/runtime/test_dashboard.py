import json
import os
import socket
import subprocess
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from pointflow.stages.train import train
from tests.projects import experiment, mlflow_runs, start, wait_until, write_params


@pytest.fixture
def docker_daemon(tmp_path, monkeypatch):
    """A stand-in for an installed Docker, whose containers MLflow's server would go through."""
    (tmp_path / "docker").touch(mode=0o755)
    with socket.create_server(("127.0.0.1", 0)) as daemon:
        daemon.setblocking(False)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{daemon.getsockname()[1]}")
        yield daemon


@pytest.mark.slow
def test_ui_serves_the_runs_on_loopback_and_stops_whole(root, docker_daemon):
    project = write_params(root, experiments={"a": experiment()})
    train(project, "a")
    [run] = mlflow_runs(project)[1]
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]

    ui = start(root, "ui", "--no-browser", "--port", str(port), stdout=subprocess.PIPE)
    try:
        page = next(line for line in ui.stdout if "dashboard is at" in line).split()[-1]
        address = page.partition("/#")[0]
        servers = psutil.Process(ui.pid).children(recursive=True)
        fetch = build_opener(ProxyHandler({})).open
        served = json.load(fetch(f"{address}/api/2.0/mlflow/runs/get?run_id={run.info.run_id}"))
        card = json.load(
            fetch(f"{address}/get-artifact?run_id={run.info.run_id}&path=model/model.json")
        )
        hosts = {each.laddr.ip for server in servers for each in server.net_connections()}
    finally:
        ui.terminate()
        ui.wait()
    assert served["run"]["info"]["run_name"] == card["name"] == "a"
    assert hosts == {"127.0.0.1"}
    with pytest.raises(BlockingIOError):
        docker_daemon.accept()
    wait_until(
        lambda: not any(port == each.laddr.port and each.pid for each in psutil.net_connections()),
        30,
    )
