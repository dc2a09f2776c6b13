"""Settings of each model, with its paper's values as defaults, and the table of models."""

import sys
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
from pointflow.config.deformable_detr import DeformableDetrSettings
from pointflow.config.point_transformer_v3 import DecoderSettings, EncoderSettings
from pointflow.config.settings import Fraction, Settings, Widths, choose, wrong_setting
from pointflow.config.stratified import StratifiedSettings
from pointflow.config.votenet import MtcRcnnSettings, VoteNetSettings

# Metres. The papers' radii and layers suit rooms sampled at this size.
PAPER_VOXEL = 0.04


class HeadSettings(Settings):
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


class PointNetSettings(HeadSettings):
    point_widths: Widths = [64, 64]
    global_widths: Widths = [64, 128, 1024]
    transforms: bool = True
    transform_widths: Widths = [64, 128, 1024]
    transform_head: Widths = [512, 256]
    # The paper's 0.001 weighs half the sum over a batch of 32. This weighs the mean.
    regulariser: NonNegativeFloat = 0.016
    dropout: Fraction | list[Fraction] = 0.3


_WITH_TRANSFORMS = {
    "point_widths": [64, 64],
    "global_widths": [64, 128, 1024],
    "summary_widths": [],
    "decoder": [512, 256, 128],
    "head": [128],
    "dropout": 0.0,
}


class PointNetSegmenterSettings(PointNetSettings):
    """The S3DIS network, or with `transforms` the one in the paper's main figure."""

    transforms: bool = False
    point_widths: Widths = [64, 64, 64, 128, 1024]
    global_widths: list[PositiveInt] = []
    summary_widths: list[PositiveInt] = [256, 128]
    decoder: Widths = [512]
    head: list[PositiveInt] = [256]

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_transforms(cls, values: dict[str, Any]) -> dict[str, Any]:
        return _WITH_TRANSFORMS | values if values.get("transforms") else values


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


class PointNet2Settings(HeadSettings):
    grouping: Literal["ssg", "msg"] = "ssg"
    levels: Annotated[list[Abstraction], Field(min_length=1)]
    global_widths: Widths = [256, 512, 1024]

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_grouping(cls, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("grouping") == "msg":
            return {"levels": _MSG_LEVELS, "dropout": 0.6} | values
        return {"levels": _SSG_LEVELS} | values


class PointNet2SegmenterSettings(HeadSettings):
    widths: Annotated[list[Widths], Field(min_length=1)] = [
        [32, 32, 64],
        [64, 64, 128],
        [128, 128, 256],
        [256, 256, 512],
    ]
    radius: PositiveFloat = 2.5  # the first level's, in voxels
    neighbours: PositiveInt = 32
    stride: PositiveInt = 4
    levels: Annotated[list[Abstraction], Field(min_length=1)] | None = None
    decoder: list[Widths] = [[256, 256], [256, 256], [256, 128], [128, 128, 128]]
    input_skip: bool = False
    head: list[PositiveInt] = [128]

    def abstractions(self, voxel: float) -> list[Abstraction]:
        """`levels`, or else ones with no cap on their centres, whose radii follow the voxel."""
        # Points lie on surfaces, so their spacing grows with the root of the stride.
        radii = (self.radius * voxel * self.stride ** (n / 2) for n in range(len(self.widths)))
        return self.levels or [
            Abstraction(**_level(sys.maxsize, (radius, self.neighbours, widths)))
            for radius, widths in zip(radii, self.widths, strict=True)
        ]

    @model_validator(mode="after")
    def _check_levels(self) -> Self:
        for key in ("widths", "radius", "neighbours", "stride") if self.levels else ():
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"`levels` takes the place of `{key}`. Give only one of them.")
        if len(self.decoder) != (count := len(self.levels or self.widths)):
            raise ValueError(f"`decoder` needs a list of widths for each of the {count} levels.")
        return self


class PointTransformerSettings(HeadSettings):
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
        given = isinstance(widths, list) and widths
        return cls._defaults(given or cls.model_fields["widths"].default) | values

    @classmethod
    def _defaults(cls, widths: list[Any]) -> dict[str, Any]:
        return {"depths": [1] * len(widths), "neighbours": [8] + [16] * (len(widths) - 1)}

    @model_validator(mode="after")
    def _check_stages(self) -> Self:
        if not len(self.widths) == len(self.depths) == len(self.neighbours):
            raise ValueError("`widths`, `depths` and `neighbours` each need one entry a stage.")
        if any(width % self.share for width in self.widths):
            raise ValueError(f"each of `widths` must be a multiple of `share` ({self.share}).")
        return self


class PointTransformerSegmenterSettings(PointTransformerSettings):
    decoder_depths: list[NonNegativeInt]
    dropout: Fraction | list[Fraction] = 0.0

    @classmethod
    def _defaults(cls, widths: list[Any]) -> dict[str, Any]:
        ones = [1] * len(widths)
        depths = [1, 2, 3, 5, 2] if len(widths) == 5 else ones
        own = {"depths": depths, "decoder_depths": ones, "head": widths[:1]}
        return super()._defaults(widths) | own

    @model_validator(mode="after")
    def _check_decoder(self) -> Self:
        if len(self.decoder_depths) != len(self.widths):
            raise ValueError("`decoder_depths` needs one entry for each of `widths`.")
        return self


class PointTransformerV3Settings(HeadSettings, EncoderSettings):
    voxel: PositiveFloat = 0.01  # shapes fit in a ball of radius 1
    head: list[PositiveInt] = [256, 128]


class PointTransformerV3SegmenterSettings(HeadSettings, DecoderSettings):
    head: list[PositiveInt] = []
    dropout: Fraction | list[Fraction] = 0.0


# Each model's class and settings, for each task that it can do.
MODELS = {
    "pointnet": {
        "classification": Component("pointflow.models.pointnet:PointNet", PointNetSettings),
        "segmentation": Component(
            "pointflow.models.pointnet:PointNetSegmenter", PointNetSegmenterSettings
        ),
    },
    "pointnet2": {
        "classification": Component("pointflow.models.pointnet2:PointNet2", PointNet2Settings),
        "segmentation": Component(
            "pointflow.models.pointnet2:PointNet2Segmenter", PointNet2SegmenterSettings
        ),
    },
    "point_transformer": {
        "classification": Component(
            "pointflow.models.point_transformer:PointTransformer", PointTransformerSettings
        ),
        "segmentation": Component(
            "pointflow.models.point_transformer:PointTransformerSegmenter",
            PointTransformerSegmenterSettings,
        ),
    },
    "point_transformer_v3": {
        "classification": Component(
            "pointflow.models.point_transformer_v3:PointTransformerV3", PointTransformerV3Settings
        ),
        "segmentation": Component(
            "pointflow.models.point_transformer_v3:PointTransformerV3Segmenter",
            PointTransformerV3SegmenterSettings,
        ),
    },
    "stratified_transformer": {
        "segmentation": Component(
            "pointflow.models.stratified:StratifiedTransformer", StratifiedSettings
        ),
    },
    "votenet": {"detection3d": Component("pointflow.models.votenet:VoteNet", VoteNetSettings)},
    "mtc_rcnn": {"detection3d": Component("pointflow.models.mtc_rcnn:MtcRcnn", MtcRcnnSettings)},
    "deformable_detr": {
        "detection2d": Component(
            "pointflow.models.deformable_detr:DeformableDetr", DeformableDetrSettings
        ),
    },
}
for _forms in MODELS.values():
    if "classification" in _forms:  # a zero-shot experiment's model is its backbone
        _forms["zero_shot"] = _forms["classification"]


def find_model(name: Any, task: str, where: str = "model") -> Component:
    if is_users_own(name):
        return Component(name)
    forms = choose(MODELS, name, f"{where}.name")
    if task not in forms:
        able = ", ".join(other for other, tasks in MODELS.items() if task in tasks)
        raise wrong_setting(f"{where}.name", f"{name} cannot do {task}. These can: {able}.")
    return forms[task]
