"""Checks params.yaml before any work, and writes the files that tell DVC what must run."""

from contextlib import suppress
from pathlib import Path

from ruamel.yaml import YAML

from pointflow.config.plans import Plan, all_plans
from pointflow.config.project import Project
from pointflow.config.settings import wrong_setting
from pointflow.errors import InputError
from pointflow.records import ModelCard
from pointflow.storage import json_digest, whole_folder, write_json


def plan(project: Project) -> None:
    generated = {project.generated_folder(name).resolve() for name in project.params.generated}
    for name, dataset in project.params.datasets.items():
        to_come = (project.root / dataset.path).resolve() in generated
        if not to_come and not _was_ingested(project, name, dataset.path):
            project.raw_folder(name)
    plans = all_plans(project.params)
    for name, experiment in project.params.experiments.items():
        if files := {file: _fingerprint(project, name, file, plans) for file in experiment.files}:
            plans[f"train/{name}"]["files"] = files
        if experiment.start_from:  # Its card holds the weights' hashes.
            card = f"{experiment.start_from}/{ModelCard.file_name}"
            plans[f"train/{name}"]["start_from"] = project.fingerprint(card)
    with whole_folder(project.plan) as folder:
        for name, content in plans.items():
            write_json(folder / f"{name}.json", content)
    project.runs.mkdir(exist_ok=True)  # compare depends on it, even with no experiments


def _fingerprint(project: Project, experiment: str, file: str, plans: dict[str, Plan]) -> str:
    """Changes when a file does. A generated one may not exist yet, so its plan stands for it."""
    path = (project.root / file).resolve()
    for name in project.params.generated:
        if path.is_relative_to((project.raw / name).resolve()):
            return json_digest(plans[f"generate/{name}"])
    if path.is_file():
        return project.fingerprint(file)
    # A model that came by `dvc pull` stays up to date without the files that it was trained on.
    with suppress(InputError, KeyError):
        return ModelCard.read(project.model(experiment)).facts["files"][file]
    section = "followups" if project.params.experiments[experiment].parent else "experiments"
    problem = f"there is no file {file}. Put it there, or correct the path."
    raise wrong_setting(f"{section}.{experiment}", problem)


def _was_ingested(project: Project, name: str, path: str) -> bool:
    """Shards that came by `dvc pull` serve `dvc repro --allow-missing` without their raw files."""
    lock = project.root / "dvc.lock"
    if (project.root / path).exists() or not (lock.exists() and (project.shards / name).exists()):
        return False
    stage = YAML(typ="safe").load(lock)["stages"].get(f"ingest@{name}", {})
    return any(Path(dependency["path"]) == Path(path) for dependency in stage.get("deps", []))
