"""Settings of VoteNet and MTC-RCNN. docs/detection3d.md says which defaults are published."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from pointflow.config.settings import Fraction, Settings, Widths

Heads = Literal["auxiliary", "main", "both"]


class Balls(Settings):
    centres: PositiveInt
    radius: PositiveFloat
    neighbours: PositiveInt
    widths: Widths


class Clusters(Balls):
    centres: PositiveInt = 256
    radius: PositiveFloat = 0.3
    neighbours: PositiveInt = 16
    widths: Widths = [128, 128, 128]


class VoteNetSettings(Settings):
    levels: Annotated[list[Balls], Field(min_length=1)] = [
        Balls(centres=2048, radius=0.2, neighbours=64, widths=[64, 64, 128]),
        Balls(centres=1024, radius=0.4, neighbours=32, widths=[128, 128, 256]),
        Balls(centres=512, radius=0.8, neighbours=16, widths=[128, 128, 256]),
        Balls(centres=256, radius=1.2, neighbours=16, widths=[128, 128, 256]),
    ]
    decoder: list[Widths] = [[256, 256], [256, 256]]
    clusters: Clusters = Clusters()
    head: Widths = [128, 128]
    headings: PositiveInt = 12

    @model_validator(mode="after")
    def _check_decoder(self) -> Self:
        if len(self.decoder) >= len(self.levels):
            raise ValueError("`decoder` must have fewer entries than `levels`.")
        return self


class ImageSettings(Settings):
    backbone: str = "resnet18.a1_in1k"
    pretrained: bool = True
    width: PositiveInt = 128
    dilations: list[PositiveInt] = [12, 24, 36]
    dropout: Fraction = 0.1


class MapSettings(Settings):
    proposals: PositiveInt = 64
    points: PositiveInt = 512


class RefinerSettings(Settings):
    proposals: Annotated[int, Field(ge=2)] = 64  # of each scene, in training
    points: PositiveInt = 512
    margin: NonNegativeFloat = 0.4
    positive: Fraction = 0.25
    widths: Widths = [64, 128, 512]
    trunk: Widths = [256, 256]


class MtcRcnnSettings(VoteNetSettings):
    cascade: Literal["3d", "2d-3d", "3d-3d", "2d-3d-3d", "3d-2d-3d", "2d-3d-2d-3d"] = "2d-3d-2d-3d"
    rounds: Annotated[int, Field(ge=1, le=16)] = 2
    train_head: Heads = "auxiliary"
    test_head: Heads = "both"
    fuse: Literal["predictions", "features"] = "predictions"
    image: ImageSettings = ImageSettings()
    map: MapSettings | Literal[False] = MapSettings()
    refiner: RefinerSettings = RefinerSettings()

    @model_validator(mode="before")
    @classmethod
    def _any_letter_case(cls, values: dict) -> dict:
        cascade = values.get("cascade")
        return values | {"cascade": cascade.lower()} if isinstance(cascade, str) else values

    @property
    def paints(self) -> bool:
        return self.cascade.startswith("2d")

    @property
    def segments(self) -> bool:
        return "3d-2d" in self.cascade

    @property
    def refines(self) -> bool:
        return self.cascade.count("3d") == 2
