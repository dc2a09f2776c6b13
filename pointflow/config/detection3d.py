"""Settings of 3D detection."""

from pointflow.config.components import Component
from pointflow.config.experiments import Experiment


class Detection3dExperiment(Experiment):
    implementation = Component("pointflow.tasks.detection3d:Detection3d")
    model_arguments = ("classes",)
    formats = ("sunrgbd", "scannet_boxes")

    task: str = "detection3d"
