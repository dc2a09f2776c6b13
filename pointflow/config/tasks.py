"""The table of tasks."""

from typing import Any

from pointflow.config.detection2d import Detection2dExperiment
from pointflow.config.detection3d import Detection3dExperiment
from pointflow.config.experiments import (
    ClassificationExperiment,
    Experiment,
    SegmentationExperiment,
)
from pointflow.config.models import find_model
from pointflow.config.settings import choose, wrong_setting
from pointflow.config.zero_shot import ZeroShotExperiment

TASKS: dict[str, type[Experiment]] = {
    "classification": ClassificationExperiment,
    "segmentation": SegmentationExperiment,
    "zero_shot": ZeroShotExperiment,
    "detection3d": Detection3dExperiment,
    "detection2d": Detection2dExperiment,
}


def parse_experiment(values: dict[str, Any], where: str) -> Experiment:
    """Checks an experiment, and fills in its model's defaults."""
    kind = choose(TASKS, values.get("task", "classification"), f"{where}.task")
    experiment = kind.parse(values, where)
    name, where = experiment.model.get("name"), f"{where}.model"
    if name is None and experiment.model:
        raise wrong_setting(where, f"needs a `name` (found: {', '.join(experiment.model)}).")
    network = find_model(name, experiment.task, where)
    options = network.resolve(experiment.model_options, where, kind.model_arguments)
    return experiment.model_copy(update={"model": {"name": name, **options}})
