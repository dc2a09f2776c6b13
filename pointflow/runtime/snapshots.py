"""What a training starts from, as one zip file: its code, its settings and its inputs' hashes."""

import hashlib
import io
import json
import os
import subprocess
import zipfile
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

import pointflow
from pointflow.config.components import users_modules
from pointflow.config.experiments import Experiment
from pointflow.config.project import Project
from pointflow.config.sources import source_files
from pointflow.data.shards import Shards
from pointflow.errors import InputError
from pointflow.records import ModelCard
from pointflow.runtime.tracking.store import snapshot_path
from pointflow.storage import file_digest, json_digest, without_credentials, write_file

Files = dict[str, bytes]  # by their paths in a project
Sections = dict[str, dict[str, Any]]  # of params.yaml

INPUTS = "inputs.json"


def provenance(project: Project, name: str) -> dict[str, str]:
    """Saves a snapshot for an experiment's training, and says what its model card should keep."""
    archive = _zipped(settings_files(project, name) | code_files(project, name))
    digest = hashlib.sha256(archive).hexdigest()
    # Named for this process first, since another may be saving the same snapshot.
    write_file(own := snapshot_path(project.mlflow, f"{digest}.{os.getpid()}"), archive)
    own.replace(snapshot_path(project.mlflow, digest))
    command = ["git", "rev-parse", "--verify", "--quiet", "HEAD"]
    git = subprocess.run(command, cwd=project.root, capture_output=True, text=True)
    found = {
        "snapshot": digest,
        "git_commit": git.stdout.strip(),
        "dvc_experiment": os.environ.get("DVC_EXP_NAME", ""),
        **{f"{package}_version": version(package) for package in ("pointflow", "torch")},
    }
    return {key: value for key, value in found.items() if value}


def settings_files(project: Project, name: str) -> Files:
    """A params.yaml and a dvc.lock for this experiment alone, and the hashes of what it reads."""
    sections, experiment = _sections(project, name), project.params.experiments[name]
    paths = [project.shards / dataset for dataset in sections["datasets"]]
    paths += filter(None, [project.starting_model(experiment)])
    inputs = {_within(project, path): input_digest(path, verify=False) for path in paths}
    inputs |= {file: project.fingerprint(file) for file in experiment.files}
    files = {"params.yaml": as_yaml(sections), INPUTS: json.dumps(inputs, indent=2).encode()}
    if (lock := project.root / "dvc.lock").exists():
        locked = YAML(typ="safe").load(lock)
        upstream = _upstream(sections, name)
        stages = {stage: entry for stage, entry in locked["stages"].items() if stage in upstream}
        files["dvc.lock"] = as_yaml(locked | {"stages": stages})
    if (pipeline := project.root / "dvc.yaml").exists():
        files["dvc.yaml"] = pipeline.read_bytes()
    return files


def code_files(project: Project, name: str) -> Files:
    """All of pointflow, and the user's own modules that the experiment or its data needs."""
    package = Path(pointflow.__file__).parent
    paths = {path.relative_to(package.parent): path for path in package.rglob("*.*")}
    # Not a wheel's templates: DVC would take them for a second pipeline.
    paths = {place: path for place, path in paths.items() if place.parts[1] != "templates"}
    lineage = _lineage(project, name).values()
    modules = [module for each in lineage for module in users_modules(each.model)]
    modules += [project.params.datasets[each.dataset].reader.module for each in lineage]
    users = [module for module in modules if not module.startswith("pointflow.")]
    for module, path in source_files(users).items():
        if path.suffix == ".py":
            depth = module.count(".") + (path.name == "__init__.py")
            paths[path.relative_to(path.parents[depth])] = path
    return {
        place.as_posix(): path.read_bytes()
        for place, path in paths.items()
        if path.is_file() and "__pycache__" not in place.parts
    }


def input_digest(path: Path, verify: bool) -> str | None:
    """Of shards, a model folder or a file, as a model card records it. None if there is none."""
    if path.is_file():
        return file_digest(path)
    with suppress(InputError, OSError):
        return Shards(path, verify).digest
    with suppress(InputError, OSError):
        runs = ModelCard.read(path).runs
        return json_digest([file_digest(path / run.weights_file) for run in runs])
    return None


def as_yaml(values: dict[str, Any]) -> bytes:
    text = io.StringIO()
    YAML().dump(values, text)
    return without_credentials(text.getvalue()).encode()


def _sections(project: Project, name: str) -> Sections:
    """With every default written out. `runtime` decides no result, and may hold passwords."""
    params, lineage = project.params, _lineage(project, name)
    datasets = {each.dataset: params.datasets[each.dataset] for each in lineage.values()}
    read = [each.path for each in datasets.values()]
    read += [file for each in lineage.values() for file in each.files]
    paths = [(project.root / path).resolve() for path in read]
    return {
        "generated": {
            key: each.resolved()
            for key, each in params.generated.items()
            if any(path.is_relative_to((project.raw / key).resolve()) for path in paths)
        },
        "datasets": {key: each.resolved() for key, each in datasets.items()},
        "experiments": {
            key: each.resolved("parent") for key, each in lineage.items() if not each.parent
        },
        "followups": {key: each.resolved() for key, each in lineage.items() if each.parent},
    }


def _lineage(project: Project, name: str) -> dict[str, Experiment]:
    experiment = project.params.experiments[name]
    return (_lineage(project, experiment.parent) if experiment.parent else {}) | {name: experiment}


def _upstream(sections: Sections, name: str) -> set[str]:
    """The stages in dvc.yaml that run before an experiment's training."""
    stages = ("generate", "ingest", "train", "train-followup")
    return {
        f"{stage}@{key}"
        for stage, entries in zip(stages, sections.values(), strict=True)
        for key in entries
    } - {f"train@{name}", f"train-followup@{name}"}


def _within(project: Project, path: Path) -> str:
    return (
        path.relative_to(project.root) if path.is_relative_to(project.root) else path
    ).as_posix()


def _zipped(files: Files) -> bytes:
    """The same bytes for the same files."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for place in sorted(files):
            archive.writestr(zipfile.ZipInfo(place), files[place], zipfile.ZIP_DEFLATED)
    return content.getvalue()
