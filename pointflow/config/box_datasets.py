"""Settings of the datasets with 3D boxes."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from pointflow.config.settings import Fraction, Settings


def _distinct(names: list[str]) -> list[str]:
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"`{name}` is listed twice. Keep one.")
    return names


_Classes = Annotated[list[str], Field(min_length=1), AfterValidator(_distinct)]


class SunRgbdSettings(Settings):
    boxes: Literal["v1", "v2"] = "v1"
    classes: _Classes | None = None
    skip_missing: bool = False


class ScanNetBoxSettings(Settings):
    points: Annotated[int, Field(ge=1, le=10_000_000)] = 50_000  # the most stored of a scan


class RgbdSettings(Settings):
    """A user's own frames."""

    classes: _Classes | None = None
    test_fraction: Fraction = 0.2
