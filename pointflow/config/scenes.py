"""The sections of an experiment on whole scenes."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from pointflow.config.settings import Range, Settings

Probability = Annotated[float, Field(ge=0, le=1)]
Auto = Literal["auto"]


class Sampling(Settings):
    voxel: Auto | PositiveFloat = "auto"
    points: Annotated[int, Field(ge=16, le=2_000_000)] = 8192
    column: PositiveFloat | None = None
    passes: Auto | PositiveInt = "auto"
    budget: PositiveInt | None = None
    inputs: Auto | list[str] = "auto"
    signed_colour: bool = False

    @model_validator(mode="after")
    def _check_budget(self) -> Self:
        if self.budget is not None and self.budget < self.points:
            raise ValueError("`budget` must be at least `points`, to hold one crop.")
        return self


class SceneAugmentation(Settings):
    rotate: bool = True
    flip: bool = True
    scale: Range = [0.9, 1.1]
    slope: Annotated[float, Field(ge=0, le=1)] = 0.15
    jitter: NonNegativeFloat = 0.0
    contrast: Probability = 0.0
    colour_shift: Probability = 0.0
    colour_noise: Probability = 0.0
    hue: Probability = 0.0
    saturation: Probability = 0.0
    colour_drop: Probability = 0.0


class SegmentationLoss(Settings):
    class_weights: Literal["equal", "log", "cube_root"] | dict[str, NonNegativeFloat] = "cube_root"
    lovasz: NonNegativeFloat = 0.0
