"""Settings of datasets in the COCO format."""

from typing import Annotated, Literal

from pydantic import Field

from pointflow.config.settings import Fraction, Settings

Split = Literal["train", "validation", "test", "unlabelled"]


class CocoSettings(Settings):
    annotations: str | Annotated[dict[Split, str], Field(min_length=1)] | None = None
    images: str | None = None
    test_fraction: Fraction = 0.2
