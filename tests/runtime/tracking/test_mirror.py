"""MLflow ends up with the truth, whatever happens to it or to the training."""

import json
import re
import shutil
import socket
import socketserver
import subprocess
import zipfile
from contextlib import contextmanager, suppress
from select import select
from threading import Event, Thread

import pytest

from pointflow.config.project import Project
from pointflow.records import ModelCard
from pointflow.runtime.tracking import courier
from pointflow.runtime.tracking.mirror import Mirror
from pointflow.runtime.tracking.outbox import Outbox, Update
from pointflow.runtime.tracking.store import Store, dashboard, find_store
from pointflow.stages.compare import compare
from pointflow.stages.evaluate import evaluate
from pointflow.stages.train import train
from pointflow.training import loop
from tests.projects import experiment, mlflow_runs, start, wait_until, write_params


def finish(root, settings, **runtime):
    project = write_params(root, experiments={"a": settings}, runtime=runtime)
    train(project, "a")
    evaluate(project, "a")
    return project


def curve(client, run, key="loss"):
    return [(each.step, each.value) for each in client.get_metric_history(run.info.run_id, key)]


def recorded(project):
    [run] = ModelCard.read(project.model("a")).runs
    return [(line.epoch, line.metrics["loss"]) for line in run.history]


def test_a_run_is_arranged_for_comparing_and_a_second_compare_adds_nothing(root, monkeypatch):
    monkeypatch.setenv("DVC_EXP_NAME", "try.1")
    project = finish(root, experiment(seeds=[4, 9]))
    compare(project)
    compare(project)
    client, runs = mlflow_runs(project)
    runs = {run.info.run_name: run for run in runs}
    run, costs = runs["a (seed 9) [try.1]"], json.loads((root / "runs/a/metrics.json").read_text())
    assert len(runs) == 2 and client.get_experiment(run.info.experiment_id).name == "furniture"
    wanted = {"family": "pointnet", "seed": "9", "task": "classification", "data": "generated"}
    assert wanted.items() <= run.data.tags.items()
    [used] = run.inputs.dataset_inputs
    assert used.dataset.name == "furniture (generated data)"
    assert run.data.tags["data_hash"].startswith(used.dataset.digest)
    assert run.data.metrics["system/system_memory_usage_megabytes"] > 0
    for key in ("parameters", "train_seconds", "inference_per_s", "peak_memory_bytes"):
        assert curve(client, run, key) == [(0, costs["costs"][key])]

    models = {each.name: each for each in client.search_logged_models([run.info.experiment_id])}
    scores = {each.key: each.value for each in models["a (seed 9) [try_1]"].metrics}
    assert len(models) == 2 and scores["accuracy"] == run.data.metrics["accuracy"]
    reports = client.get_experiment_by_name("Comparison reports")
    [report] = client.search_runs([reports.experiment_id])
    page = client.download_artifacts(report.info.run_id, "index.html", str(root))
    assert (root / page).read_bytes() == (root / "reports/index.html").read_bytes()


def test_an_earlier_store_gains_the_model_and_doubles_nothing(root):
    project = write_params(root, experiments={"a": experiment()})
    empty = shutil.copy(project.mlflow / "mlflow.db", root / "earlier.db")
    finish(root, experiment())
    project = write_params(
        root, experiments={"a": experiment()}, runtime={"tracking_uri": f"sqlite:///{empty}"}
    )
    client, [own] = mlflow_runs(project)[0], ModelCard.read(project.model("a")).runs
    tags = {"pointflow_run": own.id, "weights_sha256": own.weights_sha256}
    dataset = client.create_experiment("furniture", (root / "artifacts").as_uri())
    run_id = client.create_run(dataset, own.started_ms, tags, "renamed").info.run_id
    for line in own.history:
        for key, value in (("loss", line.metrics["loss"]), ("epoch", line.epoch)):
            client.log_metric(run_id, key, value, line.timestamp_ms, line.epoch)
    client.log_artifacts(run_id, project.model("a"), "model")
    replaced = ModelCard.read(project.model("a"))  # a run whose outputs are gone
    replaced.runs[0].id = tags["pointflow_run"] = "replaced"
    replaced.write(shutil.copytree(project.model("a"), root / "replaced"))
    replaced_id = client.create_run(dataset, 0, tags).info.run_id
    client.log_artifacts(replaced_id, root / "replaced", "model")
    accuracy = json.loads((root / "runs/a/metrics.json").read_text())["accuracy"]
    client.log_metric(run_id, "accuracy", accuracy)

    compare(project)
    run, _ = mlflow_runs(project)[1]
    assert (run.info.run_id, run.info.run_name) == (run_id, "renamed")
    for logged in (run_id, replaced_id):
        assert "model/MLmodel" in [each.path for each in client.list_artifacts(logged, "model")]
    assert run.inputs.dataset_inputs and curve(client, run) == recorded(project)
    model = client.get_logged_model(run.data.tags["model_id"])
    assert curve(client, run, "accuracy") == [(0, accuracy)]
    assert {each.key: each.value for each in model.metrics}["accuracy"] == accuracy


def test_a_moved_project_takes_its_artifacts_along(root):
    finish(root, experiment())
    project = Project(shutil.move(root, root.with_name("새 곳")))
    finish(project.root, experiment(train={"lr": 0.02}))
    _, runs = mlflow_runs(project)
    for run in runs:
        assert run.info.artifact_uri.startswith(project.root.as_uri())
        assert (project.mlflow / "artifacts" / run.info.run_id / "artifacts/model").is_dir()
    assert len(runs) == 2 and not root.exists()


def test_a_silent_server_loses_no_run_and_learns_no_password(root, monkeypatch, capfd):
    monkeypatch.setattr(courier, "ANSWER_WAIT", 0.1)
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "hidden-token")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hidden-key")
    curves = {}
    with socket.create_server(("127.0.0.1", 0)) as silent:
        uri = f"http://me:hidden-word@127.0.0.1:{silent.getsockname()[1]}"
        for lr in (0.01, 0.02):  # the second replaces the first one's outputs
            project = finish(root, experiment(train={"lr": lr}), tracking_uri=uri)
            curves[str(lr)] = recorded(project)
    kept = [file.read_bytes() for file in (root / ".pointflow").rglob("*") if file.is_file()]

    with Mirror(project := write_params(root)):
        pass
    client, runs = mlflow_runs(project)
    assert {run.data.params["train.lr"]: curve(client, run) for run in runs} == curves
    for run in runs:
        assert run.info.status == "FINISHED" and len(client.list_artifacts(run.info.run_id)) == 4
        assert {"accuracy", "system/cpu_utilization_percentage"} < set(run.data.metrics)
    assert not any((project.mlflow / "outbox").iterdir())

    printed = "".join(capfd.readouterr())
    kept += [file.read_bytes() for file in root.rglob("*") if file.is_file()]
    for archive in map(zipfile.ZipFile, root.rglob("*.zip")):
        kept += map(archive.read, archive.namelist())
    assert "did not answer in time" in printed
    assert not any(b"hidden-" in each for each in [printed.encode(), *kept])


@pytest.mark.parametrize(
    ("uri", "error"),
    [
        ("https://me:hid/d@en@host/mlflow", "request to https://me:hid/d@en@host/mlflow failed"),
        ("https://me:hid%20den@host", "bad password 'hid den'"),
        ("postgresql://host/db?password=hidden1", "Invalid postgresql://host/db?password=hidden1"),
        ("https://host", "Invalid header value b'Bearer hidden-token\\r' for host"),
    ],
)
def test_errors_are_shown_without_credentials(uri, error, monkeypatch, tmp_path):
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "hidden-token\r")
    shown = Store(uri, tmp_path).describe(error)
    assert shown.startswith(error[:7]) and not re.search("hid|den|en@", shown)


def test_a_run_whose_machine_died_is_killed_and_a_live_one_is_left_alone(root):
    project = write_params(root, experiments={"a": experiment()})
    train(project, "a")
    card, outbox = ModelCard.read(project.model("a")), Outbox(project.mlflow / "outbox")
    for name in ("dead", "alive"):
        card.name = card.runs[0].id = name
        outbox.keep(Update(card=card, status="RUNNING"))
    outbox.hold("alive")
    with Mirror(project):
        pass
    outbox.release()
    statuses = {run.info.run_name: run.info.status for run in mlflow_runs(project)[1]}
    assert statuses == {"a": "FINISHED", "dead": "KILLED"}


@pytest.mark.slow
def test_a_hard_kill_shows_with_no_further_command(root):
    project = write_params(root, experiments={"a": experiment(train={"epochs": 9999})})
    process = start(root, "train", "a", stdout=subprocess.DEVNULL)
    wait_until(lambda: any("loss" in run.data.metrics for run in mlflow_runs(project)[1]))
    assert [run.info.status for run in mlflow_runs(project)[1]] == ["RUNNING"]
    process.kill()
    process.wait()
    wait_until(lambda: [run.info.status for run in mlflow_runs(project)[1]] == ["KILLED"])


class Relay(socketserver.BaseRequestHandler):
    """Passes requests to a server. While the line is cut, it swallows the answers."""

    def handle(self):
        with socket.create_connection(self.server.target) as server, suppress(OSError):
            while data := (source := select([self.request, server], [], [])[0][0]).recv(2**16):
                if source is self.request:
                    server.sendall(data)
                elif self.server.cut.is_set():
                    self.server.swallowed.set()
                else:
                    self.request.sendall(data)


@contextmanager
def unsteady_server(store):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        target = free.getsockname()
    relay = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay)
    relay.target, relay.daemon_threads = target, True
    relay.cut, relay.swallowed = Event(), Event()
    with dashboard(store, target[1], store.folder / "server.log"), relay:
        Thread(target=relay.serve_forever, daemon=True).start()
        yield relay
        relay.shutdown()


@pytest.mark.slow
def test_a_server_that_hangs_and_comes_back_gets_every_epoch_once(root, monkeypatch):
    def end_epoch(self, end=loop.Loop._end_epoch):
        end(self)
        if (epoch := len(self.run.history)) == 2:
            wait_until(lambda: epochs_logged() == [2])
            relay.cut.set()
        elif epoch == 4:
            assert relay.swallowed.wait(60)
        elif epoch == 6:
            assert epochs_logged() == [2]  # training went on without it
            relay.cut.clear()
            wait_until(lambda: epochs_logged() == [6])

    def epochs_logged():
        return [run.data.metrics.get("epoch") for run in mlflow_runs(direct)[1]]

    store = find_store(direct := write_params(root))
    monkeypatch.setattr(loop.Loop, "_end_epoch", end_epoch)
    monkeypatch.setattr(courier, "RETRY", 0.1)
    monkeypatch.setattr(courier, "ANSWER_WAIT", 60)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "5")
    with unsteady_server(store) as relay:
        uri = f"http://127.0.0.1:{relay.server_address[1]}"
        project = finish(root, experiment(train={"epochs": 8}), tracking_uri=uri)
    client, [run] = mlflow_runs(direct)
    assert curve(client, run) == recorded(project) and len(recorded(project)) == 8
    assert run.info.status == "FINISHED" and len(curve(client, run, "accuracy")) == 1
    assert len(run.outputs.model_outputs) == 1
