"""Settings of detection in images."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from pointflow.config.components import Component
from pointflow.config.deformable_detr import CONFIG, WEIGHTS
from pointflow.config.experiments import EvaluateSettings, Experiment
from pointflow.config.settings import Settings, wrong_setting
from pointflow.config.training import ParameterGroup, Schedule, TrainSettings

Side = Annotated[int, Field(ge=8, le=8192)]  # in pixels
Sides = Annotated[list[Side], Field(min_length=1)]

_SHORT, _LONG = 800, 1333  # the published sizes


class Resize(Settings):
    short: Side = _SHORT
    long: Side | None = None

    @property
    def limit(self) -> int:
        return self.long or round(self.short * _LONG / _SHORT)

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.limit < self.short:
            raise ValueError(f"`long` is less than `short`, which is {self.short}. Set both.")
        return self


class ImageAugmentation(Settings):
    flip: bool = True
    sizes: Sides | None = None  # of the short side
    crop: Annotated[float, Field(ge=0, le=1)] = 0.5  # a probability
    # A crop's sides are drawn as if the image had one of these short sides.
    crop_sizes: Sides = [400, 500, 600]
    crop_sides: Annotated[list[Side], Field(min_length=2, max_length=2)] = [384, 600]

    def short_sides(self, resize: Resize) -> list[int]:
        """By default the published ones, in proportion."""
        return self.sizes or [round(side * resize.short / _SHORT) for side in range(480, 801, 32)]

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.crop_sides[0] > self.crop_sides[1]:
            raise ValueError("in `crop_sides`, give the smaller side first.")
        return self


class SetLoss(Settings):
    """The weights are also those of the matching's costs."""

    focal: NonNegativeFloat = 2.0
    l1: NonNegativeFloat = 5.0
    giou: NonNegativeFloat = 2.0
    alpha: Annotated[float, Field(gt=0, lt=1)] = 0.25
    gamma: NonNegativeFloat = 2.0
    auxiliary: bool = True


class Detection2dTraining(TrainSettings):
    batch: PositiveInt = 4
    lr: PositiveFloat = 0.0002
    clip: PositiveFloat | None = 0.1
    groups: list[ParameterGroup] | None = None  # type: ignore[assignment]  # the task's choice
    pixels: PositiveInt | None = 2 * _LONG**2  # in one pass: a wide and a tall image, padded

    @model_validator(mode="before")
    @classmethod
    def _drop_late(cls, values: Any) -> Any:
        """The published schedule drops the rate after 40 of 50 epochs."""
        values = {} if values is None else values
        if not isinstance(values, dict) or "schedule" in values:
            return values
        epochs = values.get("epochs", cls.model_fields["epochs"].default)
        late = epochs * 4 / 5 if isinstance(epochs, int) and epochs > 0 else 1.0
        return values | {"schedule": Schedule(name="step", milestones=[late])}


class Detection2dEvaluation(EvaluateSettings):
    batch: PositiveInt = 4
    resize: Resize | None = None


class Detection2dExperiment(Experiment):
    implementation = Component("pointflow.tasks.detection2d:Detection2d")
    model_arguments = ("classes",)
    takes = "images"
    formats = ("coco",)
    input_sections = ("resize",)

    task: str = "detection2d"
    resize: Resize = Resize()
    augment: ImageAugmentation = ImageAugmentation()
    loss: SetLoss = SetLoss()
    train: Detection2dTraining = Field(default_factory=Detection2dTraining)
    evaluate: Detection2dEvaluation = Detection2dEvaluation()

    @property
    def checkpoint(self) -> str | None:
        return self.model["checkpoint"] if self.model["name"] == "deformable_detr" else None

    @property
    def files(self) -> list[str]:
        if self.origin or not self.checkpoint:
            return []
        paths = (Path(self.checkpoint).expanduser() / name for name in (CONFIG, WEIGHTS))
        return [str(path) for path in paths if path.is_file()]

    def check_ancestors(self, ancestors: Sequence[tuple[str, Experiment]], where: str) -> None:
        super().check_ancestors(ancestors, where)
        for name, parent in ancestors[:1]:
            if self.checkpoint and self.checkpoint != parent.model.get("checkpoint"):
                problem = f"a follow-up starts from the weights of {name}. Remove this key."
                raise wrong_setting(f"{where}.model.checkpoint", problem)
