import pytest
from ruamel.yaml import YAML

from pointflow.errors import InputError
from pointflow.records import Results
from pointflow.stages.evaluate import evaluate
from pointflow.stages.generate import generate
from pointflow.stages.ingest import ingest
from pointflow.stages.init import init
from pointflow.stages.train import train
from tests.projects import REPOSITORY, write_params


def test_init_pairs_a_preset_with_the_pipeline_and_overwrites_nothing(tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    init(tmp_path, "modelnet40")
    for made, source in {
        "params.yaml": "pipelines/modelnet40.yaml",
        "dvc.yaml": "dvc.yaml",
    }.items():
        assert (tmp_path / made).read_text() == (REPOSITORY / source).read_text()
    assert (tmp_path / ".gitignore").read_text().startswith("mine\n")
    assert "analytics = false" in (tmp_path / ".dvc/config").read_text()
    with pytest.raises(InputError, match="exists already"):
        init(tmp_path)
    with pytest.raises(InputError, match="Did you mean `modelnet40`"):
        init(tmp_path / "other", "modelnet")


@pytest.mark.slow
def test_every_modelnet40_recipe_runs_at_its_full_size(root):
    preset = YAML(typ="safe").load(REPOSITORY / "pipelines/modelnet40.yaml")
    for recipe in preset["experiments"].values():
        recipe["train"]["epochs"] = 1
        recipe["evaluate"] = {"votes": min(2, recipe.get("evaluate", {}).get("votes", 1))}
    project = write_params(root, **preset, generated={"ModelNet40": {"train": 1, "test": 1}})
    generate(project, "ModelNet40")
    for name in preset["datasets"]:
        ingest(project, name)
    for name in preset["experiments"]:
        train(project, name)
        evaluate(project, name)
        assert len(Results.read(project.runs / name).seeds[0].per_class) == 9
