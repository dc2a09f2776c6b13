"""The pipeline as users drive it: an installed wheel, outside the checkout, under DVC."""

import json
import re
import sys

import pytest

from pointflow.config.project import Project
from tests.projects import REPOSITORY, experiment, mlflow_runs, run, write_params

pytestmark = pytest.mark.slow

SECTIONS = {
    "experiments": {"a": experiment(), "b.2": experiment("point_transformer", seeds=2)},
    "followups": {"c": {"from": "a", "dataset": "furniture", "train": {"epochs": 1}}},
}


class Demo:
    def __init__(self, folder):
        self.root, self.site = folder / "demo project", folder / "site"
        run(folder, f"{sys.executable} -m build --no-isolation --outdir dist {REPOSITORY}")
        run(folder, f"{sys.executable} -m pip install --no-deps --target site dist/*.whl")
        self.variables = {"PYTHONPATH": str(self.site), "DVC_SITE_CACHE_DIR": str(folder / "dvc")}
        run(folder, "pointflow init 'demo project'", **self.variables)

    def run(self, command, code=0):
        return run(self.root, command, code, **self.variables)

    def repro(self):
        """The stages that ran."""
        return set(re.findall(r"Running stage '(.*)'", self.run("dvc repro")))


@pytest.fixture(scope="module")
def reproduced(tmp_path_factory):
    demo = Demo(tmp_path_factory.mktemp("pipeline"))
    assert (demo.root / "params.yaml").read_text() == (REPOSITORY / "params.yaml").read_text()
    write_params(demo.root, **SECTIONS)
    assert len(demo.repro()) == 10
    demo.run("git add dvc.lock params.yaml && git commit --message Reproduce")
    return demo


@pytest.fixture
def demo(reproduced):
    yield reproduced
    reproduced.run("git checkout . && dvc checkout --force")


def test_nothing_reruns_by_itself_or_for_runtime_settings(demo):
    assert demo.repro() == {"plan"}
    assert demo.run("git status --porcelain") == ""
    write_params(demo.root, **SECTIONS, runtime={"workers": 2, "tracking_uri": "sqlite:///x.db"})
    assert demo.repro() == {"plan"}


def test_a_rate_reruns_only_its_experiment(demo):
    faster = {"b.2": experiment("point_transformer", {"lr": 0.02}, seeds=2)}
    write_params(demo.root, **SECTIONS | {"experiments": SECTIONS["experiments"] | faster})
    assert demo.repro() == {"plan", "train@b.2", "evaluate@b.2", "compare"}


@pytest.mark.parametrize(
    ("file", "old", "new", "stages"),
    [
        ("models/point_transformer.py", ".relu_()", ".tanh()", {"train@b.2", "evaluate@b.2"}),
        ("report/page.html", "Test results", "Our results", set()),
    ],
)
def test_edited_code_reruns_what_uses_it(demo, file, old, new, stages):
    path = demo.site / "pointflow" / file
    original = path.read_text()
    assert old in original
    try:
        path.write_text(original.replace(old, new))
        assert demo.repro() == {"plan", "compare"} | stages
    finally:
        path.write_text(original)


def test_metrics_and_plots(demo):
    shown = json.loads(demo.run("dvc metrics show --json"))[""]["data"]
    assert {path: each["data"] for path, each in shown.items()} == {
        path: json.loads((demo.root / path).read_text())
        for path in (f"runs/{name}/metrics.json" for name in ("a", "b.2", "c"))
    }
    demo.run("dvc plots show")
    page = (demo.root / "dvc_plots/index.html").read_text()
    assert "runs/b.2/curves.csv" in page and "runs/c/figures/confusion.svg" in page


@pytest.mark.parametrize(("where", "epochs"), [("", 2), ("--temp", 3)])
def test_dvc_experiments_reach_the_projects_mlflow(demo, where, epochs):
    demo.run(f"dvc exp run {where} --name e{epochs} -S followups.c.train.epochs={epochs}")
    assert f"e{epochs}" in demo.run("dvc exp show --csv")
    client, runs = mlflow_runs(Project(demo.root))
    wanted = {"from": "a", "train.epochs": str(epochs)}.items()
    [found] = [each for each in runs if wanted <= each.data.params.items()]
    assert len(client.list_artifacts(found.info.run_id, "model")) == 2
    assert len(found.data.tags["git_commit"]) == 40


def test_a_clone_pulls_everything_and_retrains_nothing(demo, tmp_path):
    demo.run(f"dvc remote add --default --local store {tmp_path / 'remote'} && dvc push")
    demo.run(f"git clone . {tmp_path / 'clone'} && cp .dvc/config.local {tmp_path / 'clone/.dvc'}")
    output = run(tmp_path / "clone", "dvc pull && dvc repro && pointflow compare", **demo.variables)
    assert re.findall(r"Running stage '(.*)'", output) == ["plan"]
    assert len(mlflow_runs(Project(tmp_path / "clone"))[1]) == 4


def test_a_mistake_stops_at_plan_with_every_output_in_place(demo):
    datasets = {"furniture": {"format": "modelnet", "path": "data/raw/furnitur"}}
    write_params(demo.root, **SECTIONS, datasets=datasets)
    output = demo.run("dvc repro", code=255)
    assert re.findall(r"Running stage '(.*)'", output) == ["plan"]
    assert "data/raw/furnitur does not exist" in output and "Traceback" not in output
    assert (demo.root / "data/shards/furniture/manifest.json").exists()
