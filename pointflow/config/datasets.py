"""Settings of datasets and of generated data, and the table of formats."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, PositiveInt, field_validator, model_validator

from pointflow.config.articulated import McGillSettings, Shrec2015Settings
from pointflow.config.box_datasets import RgbdSettings, ScanNetBoxSettings, SunRgbdSettings
from pointflow.config.coco import CocoSettings
from pointflow.config.components import Component, is_users_own
from pointflow.config.settings import Fraction, Seed, Settings, choose


class ShapeSettings(Settings):
    points: Annotated[int, Field(ge=1, le=1_000_000)] = 1024
    normals: bool = False
    test_fraction: Fraction = 0.2


class ShapeFolderSettings(ShapeSettings):
    up: Literal["z", "y"] = "z"


class ModelNetSettings(ShapeSettings):
    classes: Literal[10, 40] | None = None


# A scan's rows have these columns already.
_NOT_FEATURES = ("name", "split", "group", "origin", "low", "high", "xyz", "index", "label")
_SPELLINGS = {"color": "colour", "rgb": "colour", "normals": "normal"}


class SceneSettings(Settings):
    """What the formats for segmentation share."""

    features: list[str] | None = ["colour"]
    normal_neighbours: Annotated[int, Field(ge=3, le=256)] = 16

    @field_validator("features")
    @classmethod
    def _check_features(cls, features: list[str] | None) -> list[str] | None:
        if features is None:
            return None
        features = [_SPELLINGS.get(name.lower(), name.lower()) for name in features]
        for name in features:
            if name in (*_NOT_FEATURES, "x", "y", "z"):
                raise ValueError(f"`{name}` cannot be a feature. Remove it, or rename the field.")
        return list(dict.fromkeys(features))


METRES = {"m": 1.0, "cm": 0.01, "mm": 0.001, "ft": 0.3048, "us_ft": 1200 / 3937}


class ScanFolderSettings(SceneSettings):
    unit: Literal["m", "cm", "mm", "ft", "us_ft"] | None = None
    label: str | None = None
    classes: dict[str, int | Annotated[list[int], Field(min_length=1)]] | None = None
    ignore: list[int] | Literal["others"] = []
    features: list[str] | None = None
    test_fraction: Fraction = 0.2
    most_points: PositiveInt | None = None

    @property
    def ignored(self) -> list[int]:
        return [] if self.ignore == "others" else self.ignore

    @property
    def codes(self) -> dict[str, list[int]]:
        """By class, in the order of their first codes: a YAML mapping has no order of its own."""
        given = (self.classes or {}).items()
        listed = {name: [codes] if isinstance(codes, int) else codes for name, codes in given}
        return dict(sorted(listed.items(), key=lambda item: item[1]))

    @model_validator(mode="after")
    def _check_codes(self) -> Self:
        if self.ignore == "others" and not self.classes:
            raise ValueError("`ignore: others` means the codes in no class, so it needs `classes`.")
        owners = dict.fromkeys(self.ignored, "ignore")
        for name, codes in self.codes.items():
            for code in codes:
                if (owner := owners.setdefault(code, f"classes.{name}")) != f"classes.{name}":
                    raise ValueError(f"the code {code} is in {owner} and classes.{name}. Keep one.")
        return self


class S3disSettings(SceneSettings):
    test_area: Annotated[int, Field(ge=1, le=6)] = 5


class ScanNetSettings(SceneSettings):
    labels: Literal["auto", "mesh", "segments"] = "auto"


FORMATS = {
    "modelnet": Component("pointflow.data.datasets.modelnet:ModelNet", ModelNetSettings),
    "s3dis": Component("pointflow.data.datasets.s3dis:S3dis", S3disSettings),
    "scannet": Component("pointflow.data.datasets.scannet:ScanNet", ScanNetSettings),
    "scans": Component("pointflow.data.datasets.scan_folders:ScanFolders", ScanFolderSettings),
    "shapes": Component("pointflow.data.datasets.shape_folders:ShapeFolders", ShapeFolderSettings),
    "mcgill": Component("pointflow.data.datasets.articulated:McGill", McGillSettings),
    "shrec2015": Component("pointflow.data.datasets.articulated:Shrec2015", Shrec2015Settings),
    "sunrgbd": Component("pointflow.data.datasets.sunrgbd:SunRgbd", SunRgbdSettings),
    "rgbd": Component("pointflow.data.datasets.rgbd:Rgbd", RgbdSettings),
    "scannet_boxes": Component(
        "pointflow.data.datasets.scannet_boxes:ScanNetBoxes", ScanNetBoxSettings
    ),
    "coco": Component("pointflow.data.datasets.coco:Coco", CocoSettings),
}


class DatasetSettings(Settings):
    """The keys that every dataset has. The rest are its format's options."""

    model_config = ConfigDict(extra="allow")

    format: str
    path: Annotated[str, Field(min_length=1)]

    @property
    def reader(self) -> Component:
        return Component(self.format) if is_users_own(self.format) else FORMATS[self.format]

    @property
    def options(self) -> dict[str, Any]:
        return self.model_extra or {}


def parse_dataset(values: Any, where: str) -> DatasetSettings:
    dataset = DatasetSettings.parse(values, where)
    if not is_users_own(dataset.format):
        choose(FORMATS, dataset.format, f"{where}.format")
    options = dataset.reader.resolve(dataset.options, where, supplied=["path"])
    return DatasetSettings(format=dataset.format, path=dataset.path, **options)


# What writes the demo's world in each format, and what it counts.
GENERATORS = {
    "modelnet": (Component("pointflow.data.demo.meshes:write_meshes"), "meshes"),
    "s3dis": (Component("pointflow.data.demo.room_scans:write_rooms"), "rooms"),
    "sunrgbd": (Component("pointflow.data.demo.frames:write_frames"), "frames"),
    "coco": (Component("pointflow.data.demo.images:write_images"), "images"),
}


class GeneratedSettings(Settings):
    format: Literal["modelnet", "s3dis", "sunrgbd", "coco"] = "modelnet"
    width: Annotated[int, Field(ge=32, le=2048)] = 128  # of a picture, in pixels
    train: PositiveInt = 60
    test: PositiveInt = 25
    seed: Seed = 0
