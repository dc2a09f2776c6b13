"""Settings of zero-shot classification."""

from pointflow.config.components import Component
from pointflow.config.experiments import Experiment


class ZeroShotExperiment(Experiment):
    implementation = Component("pointflow.tasks.zero_shot:ZeroShot")
    model_arguments = ("classes",)
    formats = ("modelnet", "shapes")

    task: str = "zero_shot"
