"""Reads params.yaml, and checks that its parts fit together."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import field_validator
from ruamel.yaml import YAML, YAMLError

from pointflow.config.components import users_classes
from pointflow.config.datasets import DatasetSettings, GeneratedSettings, parse_dataset
from pointflow.config.experiments import Experiment, Workers, expand_bare_name
from pointflow.config.runtime import Runtime
from pointflow.config.settings import Settings, choose, suggest, wrong_setting
from pointflow.config.tasks import TASKS, parse_experiment
from pointflow.errors import InputError
from pointflow.records import ModelCard

# Names become folders and words of a shell command.
_NAME = re.compile(r"\w[\w.-]{0,99}")


class _Sections(Settings):
    generated: dict[str, Any] = {}
    datasets: dict[str, Any] = {}
    experiments: dict[str, dict[str, Any]] = {}
    followups: dict[str, dict[str, Any]] = {}
    runtime: Runtime = Runtime()

    @field_validator("generated", "datasets", "experiments", "followups")
    @classmethod
    def _check_names(cls, section: dict[str, Any]) -> dict[str, Any]:
        for name in section:
            if not _NAME.fullmatch(name):
                raise ValueError(
                    f"`{name}` cannot be a name. Use up to 100 letters, digits, `_`, `-` and `.`, "
                    "starting with a letter or digit."
                )
        return section


@dataclass(frozen=True)
class Params:
    generated: dict[str, GeneratedSettings]
    datasets: dict[str, DatasetSettings]
    experiments: dict[str, Experiment]  # follow-ups too, each after its parent
    runtime: Runtime

    def find(self, section: str, name: str) -> Any:
        entries = getattr(self, section)
        if name not in entries:
            raise wrong_setting(section, f"there is no `{name}`. {suggest(name, entries)}")
        return entries[name]

    def workers(self, experiment: Experiment) -> Workers:
        return experiment.workers or self.runtime.workers


def read_params(path: Path) -> Params:
    try:
        values = YAML(typ="safe").load(path)  # DVC's parser: YAML 1.2, where 1e-3 is a number
    except FileNotFoundError:
        raise InputError(
            f"There is no {path.name} in {path.parent.resolve()}. "
            "Run this in a project's folder, or make one with `pointflow init`."
        ) from None
    except YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    return parse_params(values, path.parent)


def parse_params(values: Any, root: Path = Path()) -> Params:
    sections = _Sections.parse(values, "")
    params = Params(
        generated={
            name: GeneratedSettings.parse(entry, f"generated.{name}")
            for name, entry in sections.generated.items()
        },
        datasets={
            name: parse_dataset(entry, f"datasets.{name}")
            for name, entry in sections.datasets.items()
        },
        experiments={},
        runtime=sections.runtime,
    )
    for name, entry in sections.experiments.items():
        if "from" in entry:
            raise wrong_setting(f"experiments.{name}.from", "move this entry under `followups`.")
        if isinstance(folder := entry.get("start_from"), str):
            _add_fine_tuning(params, name, entry, root, folder)
        else:
            _add(params, name, entry, f"experiments.{name}")
    for name in sections.followups:
        if name in sections.experiments:
            raise wrong_setting(f"followups.{name}", "an experiment has this name too.")
        _add_followup(params, sections, [name])
    return params


def _add_followup(params: Params, sections: _Sections, lineage: list[str]) -> None:
    """Adds the last of `lineage`, after its ancestors."""
    name = lineage[-1]
    entry, where = sections.followups[name], f"followups.{name}"
    if entry.get("start_from") is not None:
        raise wrong_setting(f"{where}.start_from", "move this entry under `experiments`.")
    parent = entry.get("from", "")
    choose(sections.experiments | sections.followups, entry.get("from"), f"{where}.from")
    if parent in lineage:
        raise wrong_setting(f"{where}.from", f"{' -> '.join([*lineage, parent])} is a circle.")
    if parent not in params.experiments:
        _add_followup(params, sections, [*lineage, parent])
    _add_heir(params, name, entry, where, params.experiments[parent])


def _add_fine_tuning(
    params: Params, name: str, entry: dict[str, Any], root: Path, folder: str
) -> None:
    where = f"experiments.{name}"
    if (root / folder).resolve().is_relative_to((root / "runs").resolve()):
        problem = "DVC may replace that folder. Use `followups` and `from`, or a copy of it."
        raise wrong_setting(f"{where}.start_from", problem)
    if not (root / folder / ModelCard.file_name).is_file():
        problem = f"{folder} is no model folder, having no {ModelCard.file_name}. Correct the path."
        raise wrong_setting(f"{where}.start_from", problem)
    card, named = ModelCard.read(root / folder), expand_bare_name(entry.get("model"))
    task, allowed = card.settings["task"], users_classes(named) if isinstance(named, dict) else []
    for code in set(users_classes(card.settings["model"])) - set(allowed):
        problem = f"{folder} would import and run {code}. If you trust it, name it here."
        raise wrong_setting(f"{where}.model", problem)
    if "zero_shot" in (task, entry.get("task")):
        problem = "a zero-shot experiment follows a classifier of this project, which may start "
        raise wrong_setting(f"{where}.start_from", f"{problem}from a classifier's folder.")
    if entry.get("task", task) != task:
        raise wrong_setting(f"{where}.task", f"must be {task}, to start from {folder}.")
    inherited = parse_experiment(card.settings, card.name)
    _add_heir(params, name, entry, where, inherited)
    params.experiments[name].check_ancestors([(folder, inherited)], where)


def _add_heir(
    params: Params, name: str, entry: dict[str, Any], where: str, inherited: Experiment
) -> None:
    model = expand_bare_name(entry.get("model") or {})
    if isinstance(model, dict) and model.get("name") in (None, inherited.model["name"]):
        model = _overlaid(inherited.model, model)
    entry = {"task": inherited.task} | entry | {"model": model}
    if entry["task"] == inherited.task:
        shared = {key: getattr(inherited, key).resolved() for key in inherited.input_sections}
        entry = _overlaid(shared, entry)
    _add(params, name, entry, where)
    if params.experiments[name].model["name"] != inherited.model["name"]:
        origin = params.experiments[name].origin
        problem = f"must be {inherited.model['name']}, to start from the weights of {origin}."
        raise wrong_setting(f"{where}.model.name", problem)


def _overlaid(below: Any, above: Any) -> Any:
    """Sections merge key by key, at any depth."""
    if isinstance(below, dict) and above is None:  # a section whose lines are all commented out
        return below
    if not (isinstance(below, dict) and isinstance(above, dict)):
        return above
    return below | {key: _overlaid(below.get(key), value) for key, value in above.items()}


def _ancestors(params: Params, experiment: Experiment) -> list[tuple[str, Experiment]]:
    if experiment.parent is None:
        return []
    parent = params.experiments[experiment.parent]
    return [(experiment.parent, parent), *_ancestors(params, parent)]


def _add(params: Params, name: str, entry: dict[str, Any], where: str) -> None:
    dataset = params.datasets.get(str(entry.get("dataset")))
    suited = [task for task, kind in TASKS.items() if dataset and dataset.format in kind.formats]
    if suited:  # a user's own format may be for any task
        entry = {"task": suited[0], **entry}
        choose(TASKS, entry["task"], f"{where}.task")
        if entry["task"] not in suited:
            problem = f"the format of {entry['dataset']} is for {', or '.join(suited)}."
            raise wrong_setting(f"{where}.task", problem)
    if "dataset" in entry:
        choose(params.datasets, entry["dataset"], f"{where}.dataset")
    experiment = params.experiments[name] = parse_experiment(entry, where)
    experiment.check_dataset(params.datasets[experiment.dataset].format, where)
    experiment.check_ancestors(_ancestors(params, experiment), where)
    workers = params.workers(experiment)
    workers = 1 if workers == "auto" else workers
    if workers > experiment.most_workers:
        train, smallest = experiment.train, experiment.smallest_batch
        raise wrong_setting(
            f"{where}.train.batch",
            f"must be at least {workers * train.accumulate * smallest}, to give {smallest} samples "
            f"to each pass (workers: {workers}, accumulate: {train.accumulate}).",
        )
