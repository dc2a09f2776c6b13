"""A head and two nodes that share no folder, with an S3 server."""

import json
import secrets
import shutil
import signal
import sys
from contextlib import ExitStack

import pytest

from pointflow.data.shards import Shards
from tests.projects import wait_until, write_params
from tests.runtime.breaking import (
    FRAGILE,
    add_fragile_module,
    assert_unbroken,
    await_dawdling,
    weights,
)
from tests.runtime.machines import Machine, require

pytestmark = pytest.mark.slow

HEAD = "10.9.0.1"
ADDRESS = f"{HEAD}:6379"
ACCESS, SECRET, TOKEN = (f"{secrets.token_hex(8)}/{secrets.token_hex(8)}" for _ in range(3))
ACCESS = ACCESS.replace("/", "")
BUCKET = f"bucket/project?endpoint_override={HEAD}:8333&scheme=http&region=here"
KEYS = {"AWS_ACCESS_KEY_ID": ACCESS, "AWS_SECRET_ACCESS_KEY": SECRET}
MAKE_BUCKET = f"""
from pyarrow.fs import S3FileSystem
s3 = S3FileSystem(access_key="{ACCESS}", secret_key="{SECRET}", region="here", scheme="http",
                  endpoint_override="{HEAD}:8333", allow_bucket_creation=True, request_timeout=120)
s3.create_dir("bucket/project")
"""

UNSEEN = ["chair", "sofa", "table"]
SHAPES = {"format": "fragile:Shapes", "path": "data/raw/own", "points": 64}
BACKBONE = FRAGILE | {"leave_out": UNSEEN, "train": FRAGILE["train"] | {"batch": 12}}
ZERO_SHOT = {
    "from": "unbroken",
    "task": "zero_shot",
    "dataset": "other",
    "unseen": UNSEEN,
    "vectors": "data/raw/own/attributes.vec",
    "tuning": {"folds": 0},
    "beta": 0.25,
    "loss": {"skewness": 0.5},
    "train": {"epochs": 2, "batch": 16},
    "workers": 1,
}


class Cluster:
    def __init__(self, folder, stack):
        self.folder, self.stack, self.root = folder, stack, folder / "a project"
        self.variables = {"RAY_AUTH_TOKEN": TOKEN, "DVC_SITE_CACHE_DIR": str(folder / "dvc")}
        self.head, self.nodes, self.made = stack.enter_context(Machine(**self.variables)), [], 0
        self.head.run(
            f"ip link add switch type bridge && ip address add {HEAD}/24 dev switch && "
            "ip link set switch up"
        )
        keys = [{"accessKey": ACCESS, "secretKey": SECRET}]
        identity = {"name": "tests", "credentials": keys, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        s3 = self.head.start(
            f"weed server -master.telemetry=false -ip={HEAD} -dir=. -s3 -s3.config=s3.json "
            "-s3.port.iceberg=0 -master.volumeSizeLimitMB=64 -volume.max=32",
            folder,
        )
        self._start_ray(self.head, f"{HEAD} --cpus 0")
        self.add_nodes(2)
        s3.wait_for(lambda: "Start Seaweed S3 API" in s3.output)
        self.head.run(f"{sys.executable} -c '{MAKE_BUCKET}'")

    def machine(self):
        self.made += 1
        machine = self.stack.enter_context(Machine([self.folder], **self.variables))
        machine.address = f"10.9.0.{1 + self.made}"
        self.head.plug_in(machine, machine.address)
        return machine

    def add_nodes(self, count):
        for _ in range(count):
            self.nodes.append(node := self.machine())
            self._start_ray(node, f"{node.address} --join {ADDRESS} --cpus 1")

    def write(self, experiments, followups=(), **runtime):
        datasets = {"furniture": SHAPES, "other": SHAPES | {"format": "modelnet"}}
        sections = {"experiments": experiments, "followups": dict(followups), "runtime": runtime}
        return write_params(self.root, generated={}, datasets=datasets, **sections)

    def assert_nothing_leaked(self, *outputs):
        """Not to the terminal, the project, MLflow's store or Ray's logs."""
        logs = [
            machine.disk.glob("pf-*/session_2*/logs/**/*") for machine in [self.head, *self.nodes]
        ]
        files = [
            file for found in [*logs, self.root.rglob("*")] for file in found if file.is_file()
        ]
        assert {"dvc.lock", "mlflow.db", "model.json", "raylet.out"} <= {
            each.name for each in files
        }
        texts = {file: file.read_bytes() for file in files if file != self.root / "params.yaml"}
        for place, text in (texts | {"the output": "".join(outputs).encode()}).items():
            assert not any(each.encode()[-16:] in text for each in (ACCESS, SECRET, TOKEN)), place

    def _start_ray(self, machine, arguments):
        node = machine.start(f"pointflow node {arguments}")
        node.wait_for(lambda: "Ray runtime started" in node.output)


@pytest.fixture(scope="module")
def cluster(ingested, tmp_path_factory):
    require("weed")
    with ExitStack() as stack:
        cluster = Cluster(tmp_path_factory.mktemp("cluster"), stack)
        cluster.head.run("pointflow init 'a project'", cluster.folder)
        add_fragile_module(cluster.root)
        raw = shutil.copytree(ingested / "data/raw/furniture", cluster.root / "data/raw/own")
        (raw / "scale.txt").write_text("0.5")
        storage = f"s3://{ACCESS}:{SECRET}@{BUCKET}"
        cluster.write({"unbroken": BACKBONE}, {"zero": ZERO_SHOT}, address=ADDRESS, storage=storage)
        cluster.reproduced = cluster.head.run("dvc repro", cluster.root)
        yield cluster


def test_dvc_repro_and_predict_run_on_the_nodes(cluster, ingested):
    root, output = cluster.root, cluster.reproduced
    for node in cluster.nodes:
        node.run(f"test ! -e '{root}'")
    assert not (cluster.head.disk / "ingested").exists()
    assert any((node.disk / "ingested").exists() for node in cluster.nodes)
    here, there = Shards(ingested / "data/shards/furniture"), Shards(root / "data/shards/other")
    assert there.manifest.files == here.manifest.files
    assert (Shards(root / "data/shards/furniture")[5]["xyz"] == here[5]["xyz"] / 2).all()

    assert "on 2 x 1-thread CPU" in output
    assert weights(root, "unbroken")["head.logits.bias"].min() > 40  # as in the driver's bias.txt
    assert "unseen_accuracy" in json.loads((root / "runs/zero/metrics.json").read_text())
    assert not (root / ".pointflow/features").exists()
    for node in cluster.nodes:
        assert any(node.disk.glob("pointflow-*/files/*"))
    # The shards and a model for `unbroken`, and more shards and a model for `zero`.
    assert output.count("Uploading") == 4

    beds = root / "data/raw/own/bed/test"
    command = f"pointflow predict runs/unbroken/model '{beds}' --out labelled --allow fragile:Net"
    for node in cluster.nodes:
        shutil.rmtree(next(node.disk.glob("pointflow-*/sandboxes")))
    output += cluster.head.run(command, root)
    assert any(any(node.disk.glob("pointflow-*/sandboxes/*")) for node in cluster.nodes)
    script = (
        "import pointflow; model = pointflow.load('runs/unbroken/model', allow=['fragile:Net']);"
        f"print(model.predict('{beds / 'bed_0009.off'}').confidence)"
    )
    expected = float(cluster.head.run(f'{sys.executable} -c "{script}"', root))
    labelled = json.loads((root / "labelled/bed_0009.off.json").read_text())
    assert labelled["confidence"] == pytest.approx(expected, abs=1e-3)
    cluster.assert_nothing_leaked(output)


def test_what_cannot_work_is_refused_with_its_cause(cluster):
    def refusal(command, machine=cluster.head, folder=cluster.root, **variables):
        output = machine.run(f"pointflow {command}", folder, code=1, **variables)
        assert "Traceback" not in output
        return output

    experiments = {"many": BACKBONE | {"workers": 3}, "few": BACKBONE | {"workers": 1}}
    cluster.write(experiments, address=ADDRESS)
    assert "room for 2 of the 3 workers" in refusal("train many")
    assert "Set runtime.storage" in refusal("train few")
    cluster.write({})
    assert "Cannot reach" in refusal("ingest other", RAY_ADDRESS=f"{HEAD}:1")
    assert "RAY_AUTH_TOKEN" in refusal("ingest other", RAY_ADDRESS=ADDRESS, RAY_AUTH_TOKEN="wrong")
    outsider = cluster.machine()
    shutil.copytree(cluster.root, outsider.disk / "copy")
    assert "no node" in refusal("ingest other", outsider, "/dev/shm/copy", RAY_ADDRESS=ADDRESS)
    cluster.write(experiments, storage=f"s3://{ACCESS}:wrong@{BUCKET}")
    cluster.assert_nothing_leaked(denied := refusal("train few"))
    assert "Cannot use s3://bucket/project" in denied


def test_training_outlives_a_worker_a_checkpoint_write_a_node_and_its_driver(cluster):
    project = cluster.write({"broken": BACKBONE | {"workers": 2}}, storage=f"s3://{BUCKET}")
    nodes = cluster.nodes

    def start():
        return cluster.head.start(
            "pointflow train broken", project.root, RAY_ADDRESS=ADDRESS, **KEYS
        )

    def signal_nodes(name):
        for node in nodes:
            (node.disk / name).touch()

    signal_nodes("dawdle")
    await_dawdling(first := start(), nodes)
    nodes[0].processes("ray::Worker")[0].kill()
    first.wait_for(lambda: first.output.count("A worker died") == 1)

    await_dawdling(first, nodes)
    signal_nodes("die-writing")
    first.wait_for(lambda: first.output.count("A worker died") == 2)
    assert sum((node.disk / "die-writing").exists() for node in nodes) == 1, first.output
    for node in nodes:
        (node.disk / "die-writing").unlink(missing_ok=True)

    await_dawdling(first, nodes)
    lost = nodes.pop()
    lost.run("ip link set eth0 down")  # so that its peers get no goodbye
    lost.init.kill()
    first.wait_for(lambda: "room for 1 of the 2 workers" in first.output)
    cluster.add_nodes(1)
    signal_nodes("dawdle")

    await_dawdling(first, nodes)
    first.send(signal.SIGKILL)
    wait_until(lambda: not any(node.processes("ray::Worker") for node in nodes))
    shutil.rmtree(project.lasting / "checkpoints")  # The checkpoint is not on this machine.
    for node in nodes:
        (node.disk / "dawdle").unlink()
    second = start().finish()
    assert "resuming after epoch" in second
    assert_unbroken(project, "broken", "unbroken")
    cluster.assert_nothing_leaked(first.output, second)
