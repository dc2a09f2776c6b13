"""Each stage's plan: its resolved settings and the hash of its source. DVC reruns on a change."""

from typing import Any

from pointflow.config.components import users_modules
from pointflow.config.datasets import GENERATORS, DatasetSettings, GeneratedSettings
from pointflow.config.experiments import Experiment
from pointflow.config.params import Params
from pointflow.config.sources import source_digest

Plan = dict[str, Any]


def generate_plan(generated: GeneratedSettings) -> Plan:
    return _plan("generate", generated.resolved(), GENERATORS[generated.format][0].module)


def ingest_plan(dataset: DatasetSettings) -> Plan:
    return _plan("ingest", dataset.resolved(), dataset.reader.module)


def train_plan(experiment: Experiment) -> Plan:
    return _plan("train", experiment.resolved("evaluate"), *_modules(experiment))


def evaluate_plan(experiment: Experiment) -> Plan:
    return _plan("evaluate", experiment.evaluate.resolved(), *_modules(experiment))


def all_plans(params: Params) -> dict[str, Plan]:
    """By the name of each plan's file."""
    return {
        **{f"generate/{name}": generate_plan(each) for name, each in params.generated.items()},
        **{f"ingest/{name}": ingest_plan(each) for name, each in params.datasets.items()},
        **{f"train/{name}": train_plan(each) for name, each in params.experiments.items()},
        **{f"evaluate/{name}": evaluate_plan(each) for name, each in params.experiments.items()},
        "compare": _plan("compare", list(params.experiments)),
    }


def _modules(experiment: Experiment) -> list[str]:
    own = users_modules(experiment.model)
    return [experiment.implementation.module, experiment.network.module, *own]


def _plan(stage: str, settings: Any, *modules: str) -> Plan:
    return {"settings": settings, "source": source_digest([f"pointflow.stages.{stage}", *modules])}
