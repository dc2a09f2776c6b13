"""Settings of 3D detection."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from pointflow.config.components import Component
from pointflow.config.experiments import EvaluateSettings, Experiment
from pointflow.config.settings import Fraction, Range, Settings, wrong_setting
from pointflow.config.training import TrainSettings


class DetectionSampling(Settings):
    points: Annotated[int, Field(ge=16, le=2_000_000)] = 20_000
    height: bool = True
    colour: bool = False
    image_side: Annotated[int, Field(ge=16, le=4096)] = 800


class DetectionAugmentation(Settings):
    mirror: Literal["none", "x", "xy"] = "x"
    rotate: Literal["auto"] | Annotated[float, Field(ge=0, le=180)] = "auto"
    scale: Range = [0.85, 1.15]
    colour: bool = True

    def most_degrees(self, upright_boxes: bool) -> float:
        # An upright box becomes the hull of its turned self, which fits only after a small turn.
        return (5 if upright_boxes else 30) if self.rotate == "auto" else self.rotate


class DetectionLoss(Settings):
    near: PositiveFloat = 0.3
    far: PositiveFloat = 0.6
    segmentation: NonNegativeFloat = 10.0  # at 1, the refiner's gradient drowns it
    auxiliary: NonNegativeFloat = 0.4
    refinement: NonNegativeFloat = 1.0


class DetectionTraining(TrainSettings):
    batch: PositiveInt = 8
    lr: PositiveFloat = 0.002
    weight_decay: NonNegativeFloat = 0.01
    clip: PositiveFloat | None = 10.0
    sync_norm: bool = True  # a worker has few scenes, and DeepLab normalises one row for each


class DetectionEvaluation(EvaluateSettings):
    batch: PositiveInt = 4
    repeats: Annotated[int, Field(ge=1, le=100)] = 1
    fewest_points: NonNegativeInt = 5
    overlap: Fraction = 0.25
    confidence: Fraction = 0.05


class Detection3dExperiment(Experiment):
    implementation = Component("pointflow.tasks.detection3d:Detection3d")
    model_arguments = ("classes", "features", "templates", "upright")
    formats = ("sunrgbd", "rgbd", "scannet_boxes")
    takes = "frames"
    input_sections = ("sampling",)

    task: str = "detection3d"
    train: DetectionTraining = DetectionTraining()
    sampling: DetectionSampling = DetectionSampling()
    augment: DetectionAugmentation = DetectionAugmentation()
    loss: DetectionLoss = DetectionLoss()
    evaluate: DetectionEvaluation = DetectionEvaluation()

    @property
    def uses_images(self) -> bool:
        """A user's own model asks for them in the same way, with `cascade`."""
        return "2d" in str(self.model.get("cascade", ""))

    def check_dataset(self, format: str, where: str) -> None:
        if self.uses_images and format == "scannet_boxes":
            problem = "needs an image of each scene, and ScanNet has none. Use `3d-3d`, or votenet."
            raise wrong_setting(f"{where}.model.cascade", problem)
        if self.loss.near > self.loss.far:
            raise wrong_setting(f"{where}.loss.near", f"must be at most `far` ({self.loss.far}).")
