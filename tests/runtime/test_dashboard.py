import json
import socket
import subprocess
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from pointflow.stages.train import train
from tests.projects import experiment, mlflow_runs, start, wait_until, write_params


@pytest.mark.slow
def test_ui_serves_the_runs_on_loopback_and_stops_whole(root):
    project = write_params(root, experiments={"a": experiment()})
    train(project, "a")
    [run] = mlflow_runs(project)[1]
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]

    ui = start(root, "ui", "--no-browser", "--port", str(port), stdout=subprocess.PIPE)
    try:
        address = next(line for line in ui.stdout if "dashboard is at" in line).split()[-1]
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
    wait_until(
        lambda: not any(port == each.laddr.port and each.pid for each in psutil.net_connections()),
        30,
    )
