"""The pipeline as users drive it: an installed wheel, outside the checkout, under DVC."""

import csv
import json
import re
import shutil
import sys
import time
from statistics import mean

import pytest

from pointflow.config.project import Project
from pointflow.records import ModelCard
from tests.projects import REPOSITORY, experiment, mlflow_runs, run, wait_until, write_params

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


def assert_figures_agree(root, variables):
    """In metrics.json, `dvc metrics show`, MLflow, summary.csv and the page."""
    shown = json.loads(run(root, "dvc metrics show --json", **variables))[""]["data"]
    with (root / "reports/summary.csv").open(encoding="utf-8-sig") as file:
        table = {row["experiment"]: row for row in csv.DictReader(file)}
    page, runs = (root / "reports/index.html").read_text(), mlflow_runs(Project(root))[1]
    logged = {each.data.tags["pointflow_run"]: each.data.metrics for each in runs}
    assert len(logged) == len(runs) and set(table) == {"a", "b.2", "c"}
    for name in table:
        metrics = json.loads((root / "runs" / name / "metrics.json").read_text())
        assert shown[f"runs/{name}/metrics.json"]["data"] == metrics
        row = page.partition(f'data-experiment="{name}"')[2].partition("</tr>")[0]
        cells = dict(re.findall(r'data-metric="(\w+)" data-value="([^"]+)"', row))
        seeds = [logged[each.id] for each in ModelCard.read(Project(root).model(name)).runs]
        for key in ("accuracy", "mean_class_accuracy", "inference_per_s", "parameters"):
            found = [float(table[name][key]), float(cells[key]), mean(each[key] for each in seeds)]
            assert found == pytest.approx([(metrics | metrics["costs"])[key]] * 3, rel=1e-12)


def test_figures_agree_everywhere_and_refill_a_deleted_store(demo, tmp_path):
    assert_figures_agree(demo.root, demo.variables)
    # In a copy, since this process would go on reading a deleted store that it had opened.
    root = shutil.copytree(demo.root, tmp_path / "copy", ignore=shutil.ignore_patterns("mlflow"))
    run(root, "pointflow compare", **demo.variables)
    assert_figures_agree(root, demo.variables)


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
        ("report/page.html", "<h1>", "<h1>Ours: ", set()),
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


def test_plots(demo):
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
    assert len(client.list_artifacts(found.info.run_id, "model")) == 3
    assert len(found.data.tags["git_commit"]) == 40


def test_queued_experiments_share_the_store_and_can_be_restored(demo, tmp_path):
    def queue_is_done():
        time.sleep(5)
        return not re.search("Queued|Running", demo.run("dvc queue status"))

    queue = "dvc exp run --queue evaluate@a"
    demo.run(f"{queue} --name seeds -S +experiments.a.seeds=2")
    demo.run(f"{queue} --name sparse -S datasets.furniture.points=32")
    demo.run("dvc queue start -j 2")
    try:
        wait_until(queue_is_done, 900)
    finally:
        demo.run("dvc queue stop --kill")
    assert demo.run("dvc queue status").count("Success") == 2
    runs = [each for each in mlflow_runs(Project(demo.root))[1] if "[s" in each.info.run_name]
    names = ["a (seed 0) [seeds]", "a (seed 1) [seeds]", "a [sparse]"]
    assert sorted(each.info.run_name for each in runs) == names
    assert all(each.info.status == "FINISHED" and "accuracy" in each.data.metrics for each in runs)

    # Its settings were never committed, and only DVC's cache holds its shards.
    output = demo.run(f"pointflow restore 'a [sparse]' {tmp_path / 'again'}")
    assert "WARNING" not in output and len(list((tmp_path / "again").rglob("dvc.yaml"))) == 1
    run(tmp_path, output.partition("To train it again: ")[2])
    [sparse] = [each for each in runs if each.info.run_name == "a [sparse]"]
    card = ModelCard.read(tmp_path / "again/runs/a/model")
    assert card.facts["points"] == 32
    assert card.runs[0].weights_sha256 == sparse.data.tags["weights_sha256"]
    assert card.provenance["source_hash"] == sparse.data.tags["source_hash"]


def test_a_clone_pulls_everything_and_retrains_nothing(demo, tmp_path):
    demo.run(f"dvc remote add --default --local store {tmp_path / 'remote'} && dvc push")
    demo.run(f"git clone . {tmp_path / 'clone'} && cp .dvc/config.local {tmp_path / 'clone/.dvc'}")
    output = run(tmp_path / "clone", "dvc pull && dvc repro && pointflow compare", **demo.variables)
    assert re.findall(r"Running stage '(.*)'", output) == ["plan"]
    assert_figures_agree(tmp_path / "clone", demo.variables)


def test_a_mistake_stops_at_plan_with_every_output_in_place(demo):
    datasets = {"furniture": {"format": "modelnet", "path": "data/raw/furnitur"}}
    write_params(demo.root, **SECTIONS, datasets=datasets)
    output = demo.run("dvc repro", code=255)
    assert re.findall(r"Running stage '(.*)'", output) == ["plan"]
    assert "data/raw/furnitur does not exist" in output and "Traceback" not in output
    assert (demo.root / "data/shards/furniture/manifest.json").exists()
