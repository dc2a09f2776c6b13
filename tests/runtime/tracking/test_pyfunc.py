"""Each task's logged model: copied elsewhere, opened by MLflow, and served."""

import base64
import io
import json
import shutil
import socket
import subprocess
import sys
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import numpy as np
import psutil
import pytest
from PIL import Image

import pointflow
from pointflow.errors import InputError
from pointflow.prediction.documents import to_document
from pointflow.runtime.tracking import payloads
from pointflow.runtime.tracking.store import find_store
from pointflow.stages.generate import generate
from pointflow.stages.ingest import ingest
from pointflow.stages.train import train
from tests.detectors import CASCADE, entry
from tests.images import TINY_DETR, picture
from tests.projects import environment, experiment, mlflow_runs, wait_until, write_params

BRIEFLY = {"epochs": 1, "batch": 2, "validation": 0}
GENERATED = {
    "rooms": {"format": "s3dis", "train": 1, "test": 1},
    "frames": {"format": "sunrgbd", "train": 4, "test": 1, "width": 48},
    "photos": {"format": "coco", "train": 4, "test": 1, "width": 48},
}
SECTIONS = {
    "generated": GENERATED | {"furniture": {"train": 8, "test": 3}},
    "datasets": {
        "furniture": {"format": "modelnet", "path": "data/raw/furniture", "points": 64},
        **{
            name: {"format": each["format"], "path": f"data/raw/{name}"}
            for name, each in GENERATED.items()
        },
    },
    "experiments": {
        "classification": experiment(leave_out=["bed", "desk"]),
        "segmentation": {
            "dataset": "rooms",
            "model": {"name": "point_transformer", "widths": [8, 16], "decoder_depths": [0, 0]},
            "sampling": {"voxel": 0.3, "points": 512, "passes": 4},
            "train": BRIEFLY,
        },
        "detection3d": entry(CASCADE, train=BRIEFLY),
        "detection2d": {
            "dataset": "photos",
            "model": TINY_DETR,
            "resize": {"short": 48},
            "augment": {"crop": 0, "sizes": [48]},
            "train": BRIEFLY,
        },
    },
    "followups": {
        "zero_shot": {
            "from": "classification",
            "task": "zero_shot",
            "dataset": "furniture",
            "unseen": ["bed", "desk"],
            "vectors": "data/raw/furniture/attributes.vec",
            "train": {"epochs": 1},
        }
    },
    "runtime": {"workers": 1},
}
TASKS = [*SECTIONS["experiments"], "zero_shot"]


def encoded(file):
    return base64.b64encode(file.read_bytes()).decode()


def write_inputs(folder, raw):
    """For each task: a file, the options to predict it with, and the same data as a request."""
    random = np.random.default_rng(0)
    mesh = shutil.copyfile(min(raw.glob("furniture/chair/test/*")), folder / "chair.off")
    chair = pointflow.read(mesh)
    xyz, colour = random.uniform(0, 3, (400, 3)) + 6e6, random.integers(0, 256, (400, 3), np.uint8)
    np.savez(folder / "room.npz", xyz=xyz, colour=colour)
    picture().save(folder / "colour.png")
    Image.fromarray(random.integers(1000, 3000, (30, 40), np.uint16)).save(folder / "depth.png")
    lens = {"fx": 40, "fy": 40, "cx": 19.5, "cy": 14.5}
    camera = {"intrinsics": lens, "depth_scale": 0.001, "gravity": [0, 1, 0.2]}
    paths = {"colour": "colour.png", "depth": "depth.png"}
    (folder / "frame.json").write_text(json.dumps(camera | paths))
    frame = camera | {key: encoded(folder / name) for key, name in paths.items()}
    arrays = {"xyz": chair.xyz.tolist(), "triangles": chair.triangles.tolist()}
    points = {"xyz": xyz.tolist(), "attributes": {"colour": colour.tolist()}}
    return {
        "classification": (mesh, {}, {"file": encoded(mesh), "format": "OFF"}),
        "zero_shot": (mesh, {"classes": ["bed", "desk"]}, arrays),
        "segmentation": (folder / "room.npz", {}, points),
        "detection3d": (folder / "frame.json", {"confidence": 0}, {"frame": frame}),
        "detection2d": (folder / "colour.png", {"threshold": 0}, {"image": frame["colour"]}),
    }


class Trained:
    """A model of each task and what it predicted, from a project that is then deleted."""

    def __init__(self, ingested, folder):
        root = shutil.copytree(ingested, folder / "project")
        project = write_params(root, **SECTIONS)
        for name in GENERATED:
            generate(project, name)
            ingest(project, name)
        self.cases, self.expected = write_inputs(folder, project.raw), {}
        for task in TASKS:
            train(project, task)
            source, options, _ = self.cases[task]
            found = pointflow.load(project.model(task)).predict(source, **options)
            self.expected[task] = to_document(found)
            shutil.copytree(project.model(task), folder / "copied" / task)
        client, runs = mlflow_runs(project)
        for run in runs:
            target = folder / "logged" / run.info.run_name
            client.download_artifacts(run.info.run_id, "model", str(target))
        self.folder = folder
        shutil.rmtree(root)

    def logged(self, task):
        return self.folder / "logged" / task / "model"

    def pyfunc(self, task):
        import mlflow.pyfunc

        return mlflow.pyfunc.load_model(str(self.logged(task)))

    def request(self, task):
        _, options, data = self.cases[task]
        return data | options


@pytest.fixture(scope="module")
def trained(ingested, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        return Trained(ingested, tmp_path_factory.mktemp("served"))


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("task", TASKS)
def test_a_copied_and_a_logged_model_predict_the_same_with_nothing_else_present(trained, task):
    source, options, _ = trained.cases[task]
    expected = trained.expected[task]
    assert all(expected.values())
    copied = pointflow.load(trained.folder / "copied" / task)
    assert to_document(copied.predict(source, **options)) == expected
    assert trained.pyfunc(task).predict([trained.request(task)]) == [expected]
    files = {file.name for file in trained.logged(task).iterdir()}
    assert files == {"MLmodel", "model.json", "seed-0.safetensors"}


def test_bad_requests_are_refused_by_name_and_open_no_path(trained, monkeypatch):
    from mlflow.exceptions import MlflowException

    mesh, frame = str(trained.cases["classification"][0]), trained.request("detection3d")["frame"]
    photo, point = str(trained.folder / "colour.png"), [[0, 0, 0]]
    np.savez_compressed(packed := io.BytesIO(), xyz=np.zeros((10_000, 3)))
    zipped = {"file": base64.b64encode(packed.getvalue()).decode(), "format": "npz"}
    damaged = packed.getvalue().replace(b"PK\1\2", b"PK\1\3")
    refusals = {
        "classification": [
            (mesh, "should list 1 to 100 JSON objects"),
            ([mesh], r"inputs\[0\]: should be a mapping"),
            ({"file": mesh, "format": "off"}, "opens no paths"),
            ({"file": "AAAA", "format": "../off"}, "`format` should be one of"),
            ({"file": "AAAA", "format": "ply"}, r"inputs\[0\]: file\.ply"),
            ({"xzy": point}, "Did you mean `xyz`"),
            ({"xyz": [[0, 0], [0]]}, "all as long"),
            ({"xyz": [[0, 0]]}, "rows of 3 numbers"),
            ({"xyz": point, "attributes": {"a": [1, 2]}}, "`a` has 2 rows"),
            ({"xyz": point, "triangles": [[0, 1, 2]]}, "vert"),
            ({"xyz": point * 1001}, "over the limit of 1,000"),
            (zipped, "unpacked, is over"),
            (zipped | {"file": base64.b64encode(damaged).decode()}, r"inputs\[0\]: file\.npz"),
        ],
        "segmentation": [({"xyz": point}, "colour")],
        "zero_shot": [({"xyz": point, "vectors": mesh}, "vectors: unknown key")],
        "detection3d": [
            ({"frame": frame | {"colour": photo}}, "opens no paths"),
            ({"frame": frame | {"gravity": None}}, "which way is up"),
        ],
        "detection2d": [
            ({"image": photo}, "opens no paths"),
            ({"image": frame["colour"], "threshold": 2}, "from 0 to 1"),
        ],
    }
    monkeypatch.setattr(payloads, "MOST_POINTS", 1000)
    monkeypatch.setattr(payloads, "MOST_BYTES", 100_000)
    for task, cases in refusals.items():
        model = trained.pyfunc(task)
        for request, message in cases:
            with pytest.raises(MlflowException, match=message):
                model.predict(request)


def test_a_frame_takes_nothing_from_the_servers_folders(trained, tmp_path, monkeypatch):
    (tmp_path / "shared.json").write_text('{"world_up": "private"}')
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    request = trained.request("detection3d")
    frame = request["frame"] | {"gravity": np.array(request["frame"]["gravity"])}
    answers = trained.pyfunc("detection3d").predict(request | {"frame": frame})
    assert answers == [trained.expected["detection3d"]]


def test_a_users_class_is_imported_only_if_the_environment_allows(trained, tmp_path, monkeypatch):
    import mlflow.pyfunc

    folder = shutil.copytree(trained.logged("classification"), tmp_path / "model")
    card = json.loads((folder / "model.json").read_text())
    options = {key: each for key, each in card["settings"]["model"].items() if key != "name"}
    card["settings"]["model"] = options | {"name": "served_net:Net"}
    (folder / "model.json").write_text(json.dumps(card))
    target = pointflow.load(trained.logged("classification")).task.experiment.network.target
    module, name = target.split(":")
    (tmp_path / "served_net.py").write_text(f"from {module} import {name} as Net")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(InputError, match="set POINTFLOW_ALLOW=served_net:Net"):
        mlflow.pyfunc.load_model(str(folder))
    assert "served_net" not in sys.modules
    monkeypatch.setenv("POINTFLOW_ALLOW", "served_net:Net")
    answers = mlflow.pyfunc.load_model(str(folder)).predict(trained.request("classification"))
    assert answers == [trained.expected["classification"]]


@pytest.mark.slow
def test_a_registered_model_answers_on_loopback_with_the_same_labels(root):
    project = write_params(root, experiments={"a": experiment(train={"epochs": 15})})
    train(project, "a")
    uri, (_, [run]) = find_store(project).uri, mlflow_runs(project)
    files = sorted(project.raw.glob("furniture/*/test/*.off"))
    expected = [pointflow.load(project.model("a")).predict(file).label for file in files]
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]

    def post(inputs):
        body, kind = json.dumps({"inputs": inputs}).encode(), {"Content-Type": "application/json"}
        request = Request(f"http://127.0.0.1:{port}/invocations", body, kind)
        return json.load(build_opener(ProxyHandler({})).open(request))

    def listening():
        assert server.poll() is None
        processes = psutil.Process(server.pid).children(recursive=True)
        return {each.laddr.ip for process in processes for each in process.net_connections()}

    variables = environment(MLFLOW_TRACKING_URI=uri)
    register = f"import mlflow; mlflow.register_model('runs:/{run.info.run_id}/model', 'shapes')"
    subprocess.run([sys.executable, "-c", register], env=variables, check=True)
    command = f"mlflow models serve -m models:/shapes/1 --env-manager local -h 127.0.0.1 -p {port}"
    with subprocess.Popen(command.split(), env=variables) as server:
        try:
            wait_until(listening)
            assert listening() == {"127.0.0.1"}
            answers = post([{"file": encoded(file), "format": "off"} for file in files])
            with pytest.raises(HTTPError, match="400") as refused:
                post([{"file": str(files[0]), "format": "off"}])
            message = json.load(refused.value)["message"]
        finally:
            for process in psutil.Process(server.pid).children(recursive=True):
                process.terminate()
    assert [each["label"] for each in answers["predictions"]] == expected
    assert len(set(expected)) > 1
    assert message.startswith("inputs[0]: `file` should be") and str(files[0]) not in message
