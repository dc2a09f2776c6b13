"""Settings of the McGill and SHREC2015 datasets."""

from typing import Annotated, Literal

from pydantic import Field

from pointflow.config.settings import Settings


class ArticulatedSettings(Settings):
    """All their shapes are for testing, so there is no fraction to hold out."""

    points: Annotated[int, Field(ge=1, le=1_000_000)] = 1024
    normals: bool = False
    up: Literal["z", "y"] = "z"


class McGillSettings(ArticulatedSettings):
    pass


class Shrec2015Settings(ArticulatedSettings):
    pass
