import json
import os
import shutil
import socket
import subprocess
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from pointflow.stages.evaluate import evaluate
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


def first_look(page_address, dataset):
    """The text of a dataset's table of runs, as a new visitor sees it."""
    from playwright.sync_api import sync_playwright

    faults, own = [], (page_address.partition("/#")[0], "data:", "blob:")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1800, "height": 800})
        page.set_default_timeout(120_000)
        page.on("response", lambda answer: answer.status < 400 or faults.append(answer.url))
        page.on("request", lambda asked: asked.url.startswith(own) or faults.append(asked.url))
        page.goto(page_address)
        page.get_by_role("link", name=dataset).click()
        page.get_by_role("link", name="a", exact=True).first.wait_for()
        text = page.inner_text("body")
    assert not faults
    return text


@pytest.mark.slow
def test_ui_serves_the_runs_on_loopback_and_stops_whole(root, docker_daemon):
    project = write_params(root, experiments={"a": experiment()})
    train(project, "a")
    evaluate(project, "a")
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
        if shutil.which("chromium"):
            seen = first_look(page, "furniture")
            assert "\naccuracy\n" in seen
            assert f"\n{int(run.data.metrics['inference_per_s'])}" in seen
            assert "Ask questions" not in seen and "Judges" not in seen  # for language models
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
