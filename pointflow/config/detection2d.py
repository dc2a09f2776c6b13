"""Settings of detection in images."""

from pointflow.config.components import Component
from pointflow.config.experiments import Experiment


class Detection2dExperiment(Experiment):
    implementation = Component("pointflow.tasks.detection2d:Detection2d")
    model_arguments = ("classes",)
    formats = ("coco",)

    task: str = "detection2d"
