"""Runs the examples of docs/extending.md, from the page's own text."""

import json
import re
import sys

import pytest

import pointflow
from pointflow.config.plans import train_plan
from pointflow.config.project import Project
from pointflow.errors import InputError
from pointflow.runtime.briefing import Briefing, named_modules
from pointflow.stages.evaluate import evaluate
from pointflow.stages.ingest import ingest
from pointflow.stages.plan import plan
from pointflow.stages.train import train
from tests.projects import REPOSITORY

PAGE = (REPOSITORY / "docs/extending.md").read_text(encoding="utf-8")
MODULES = dict(re.findall(r"```python\n# (\w+)\.py\n(.*?)```", PAGE, re.DOTALL))
[PARAMS] = re.findall(r"```yaml\n(.*?)```", PAGE, re.DOTALL)
[LOADING] = re.findall(r"```python\n(import pointflow\n.*?)```", PAGE, re.DOTALL)


@pytest.fixture
def project(root, monkeypatch):
    monkeypatch.chdir(root)
    monkeypatch.setattr(sys, "path", [*sys.path])
    for name, source in MODULES.items():
        (root / f"{name}.py").write_text(source)
    (root / "params.yaml").write_text(PARAMS)
    raw = (root / "data/raw/furniture").rename(root / "data/raw/listed")
    files = sorted(file.relative_to(raw) for file in raw.glob("*/*/*.off"))
    lines = [f"{file.as_posix()},{file.parts[0]},{file.parts[1]}" for file in files]
    (raw / "labels.csv").write_text("\n".join(["file,class,split", *lines]))
    yield Project(root)
    for name in MODULES:
        sys.modules.pop(name, None)


def test_the_examples_train_predict_and_are_treated_as_the_users_code(project):
    plan(project)
    ingest(project, "listed")
    for name in ("sets", "fading"):
        train(project, name)
        evaluate(project, name)

    del sys.modules["fading"]
    with pytest.raises(InputError, match="would import and run fading:FadingAttention"):
        pointflow.load("runs/fading/model", allow=["deep_sets:DeepSets"])
    assert "fading" not in sys.modules

    loaded, files = {}, [*project.root.glob("data/raw/listed/*/test/*.off")]
    exec(LOADING, loaded)
    for name in ("sets", "fading"):
        right = sum(loaded[name].predict(file).label == file.parts[-3] for file in files)
        scored = json.loads((project.runs / name / "metrics.json").read_text())["accuracy"]
        assert right / len(files) == pytest.approx(scored)
    trained = loaded["fading"].model.encoder.stages[0].blocks[0].attention
    assert not trained.log_slopes.equal(type(trained)(16, 1).log_slopes)

    sent = Briefing.of(project.params.runtime, named_modules(project)).modules
    assert sent == {f"{name}.py": source.encode() for name, source in MODULES.items()}

    before = {name: train_plan(each) for name, each in project.params.experiments.items()}
    (project.root / "fading.py").write_text(MODULES["fading"].replace("-3", "-4"))
    after = {name: train_plan(each) for name, each in project.params.experiments.items()}
    assert [name for name in after if after[name] != before[name]] == ["fading"]
