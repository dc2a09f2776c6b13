"""Settings of each model, with its paper's values as defaults, and the table of models."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from pointflow.config.components import Component, is_users_own
from pointflow.config.settings import Fraction, Settings, Widths, choose, wrong_setting


class ClassifierSettings(Settings):
    head: list[PositiveInt] = [512, 256]
    dropout: Fraction | list[Fraction] = 0.5

    @property
    def dropouts(self) -> list[float]:
        return self.dropout if isinstance(self.dropout, list) else [self.dropout] * len(self.head)

    @model_validator(mode="after")
    def _check_dropouts(self) -> Self:
        if len(self.dropouts) != len(self.head):
            raise ValueError("give one `dropout`, or one for each layer of `head`.")
        return self


class PointNetSettings(ClassifierSettings):
    point_widths: Widths = [64, 64]
    global_widths: Widths = [64, 128, 1024]
    transforms: bool = True
    transform_widths: Widths = [64, 128, 1024]
    transform_head: Widths = [512, 256]
    # The paper's 0.001 weighs half the sum over a batch of 32. This weighs the mean.
    regulariser: NonNegativeFloat = 0.016
    dropout: Fraction | list[Fraction] = 0.3


class Scale(Settings):
    radius: PositiveFloat
    neighbours: PositiveInt
    widths: Widths


class Abstraction(Settings):
    centres: PositiveInt
    scales: Annotated[list[Scale], Field(min_length=1)]


def _level(centres: int, *scales: tuple[float, int, list[int]]) -> dict[str, Any]:
    keys = ("radius", "neighbours", "widths")
    return {"centres": centres, "scales": [dict(zip(keys, each, strict=True)) for each in scales]}


_SSG_LEVELS = [_level(512, (0.2, 32, [64, 64, 128])), _level(128, (0.4, 64, [128, 128, 256]))]
_MSG_LEVELS = [
    _level(512, (0.1, 16, [32, 32, 64]), (0.2, 32, [64, 64, 128]), (0.4, 128, [64, 96, 128])),
    _level(128, (0.2, 32, [64, 64, 128]), (0.4, 64, [128, 128, 256]), (0.8, 128, [128, 128, 256])),
]


class PointNet2Settings(ClassifierSettings):
    grouping: Literal["ssg", "msg"] = "ssg"
    levels: Annotated[list[Abstraction], Field(min_length=1)]
    global_widths: Widths = [256, 512, 1024]

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_grouping(cls, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("grouping") == "msg":
            return {"levels": _MSG_LEVELS, "dropout": 0.6} | values
        return {"levels": _SSG_LEVELS} | values


class PointTransformerSettings(ClassifierSettings):
    widths: Widths = [32, 64, 128, 256, 512]
    depths: list[NonNegativeInt]
    neighbours: list[PositiveInt]
    stride: PositiveInt = 4
    share: PositiveInt = 8
    head: list[PositiveInt] = [256, 128]

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_stages(cls, values: dict[str, Any]) -> dict[str, Any]:
        widths = values.get("widths")
        stages = len(widths if isinstance(widths, list) else cls.model_fields["widths"].default)
        return {"depths": [1] * stages, "neighbours": [8] + [16] * (stages - 1)} | values

    @model_validator(mode="after")
    def _check_stages(self) -> Self:
        if not len(self.widths) == len(self.depths) == len(self.neighbours):
            raise ValueError("`widths`, `depths` and `neighbours` each need one entry a stage.")
        if any(width % self.share for width in self.widths):
            raise ValueError(f"each of `widths` must be a multiple of `share` ({self.share}).")
        return self


# Each model's class and settings, for each task that it can do.
MODELS = {
    "pointnet": {
        "classification": Component("pointflow.models.pointnet:PointNet", PointNetSettings),
    },
    "pointnet2": {
        "classification": Component("pointflow.models.pointnet2:PointNet2", PointNet2Settings),
    },
    "point_transformer": {
        "classification": Component(
            "pointflow.models.point_transformer:PointTransformer", PointTransformerSettings
        ),
    },
}


def find_model(name: Any, task: str, where: str = "model") -> Component:
    if is_users_own(name):
        return Component(name)
    forms = choose(MODELS, name, f"{where}.name")
    if task not in forms:
        able = ", ".join(other for other, tasks in MODELS.items() if task in tasks)
        raise wrong_setting(f"{where}.name", f"{name} cannot do {task}. These can: {able}.")
    return forms[task]
