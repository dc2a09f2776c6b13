"""Checks params.yaml before any work, and writes the files that tell DVC what must run."""

from pathlib import Path

from ruamel.yaml import YAML

from pointflow.config.plans import all_plans
from pointflow.config.project import Project
from pointflow.storage import whole_folder, write_json


def plan(project: Project) -> None:
    generated = {project.generated_folder(name).resolve() for name in project.params.generated}
    for name, dataset in project.params.datasets.items():
        to_come = (project.root / dataset.path).resolve() in generated
        if not to_come and not _was_ingested(project, name, dataset.path):
            project.raw_folder(name)
    plans = all_plans(project.params)
    with whole_folder(project.plan) as folder:
        for name, content in plans.items():
            write_json(folder / f"{name}.json", content)
    project.runs.mkdir(exist_ok=True)  # compare depends on it, even with no experiments


def _was_ingested(project: Project, name: str, path: str) -> bool:
    """Shards that came by `dvc pull` serve `dvc repro --allow-missing` without their raw files."""
    lock = project.root / "dvc.lock"
    if (project.root / path).exists() or not (lock.exists() and (project.shards / name).exists()):
        return False
    stage = YAML(typ="safe").load(lock)["stages"].get(f"ingest@{name}", {})
    return any(Path(dependency["path"]) == Path(path) for dependency in stage.get("deps", []))
