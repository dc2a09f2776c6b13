"""Settings of datasets and of generated data, and the table of formats."""

from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, PositiveInt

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


FORMATS = {
    "modelnet": Component("pointflow.data.datasets.modelnet:ModelNet", ModelNetSettings),
    "shapes": Component("pointflow.data.datasets.shape_folders:ShapeFolders", ShapeFolderSettings),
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


class GeneratedSettings(Settings):
    format: Literal["modelnet"] = "modelnet"
    train: PositiveInt = 60
    test: PositiveInt = 25
    seed: Seed = 0
