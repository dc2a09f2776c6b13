"""Settings of the Stratified Transformer, with the values of its two published forms."""

from typing import Any, Literal, NamedTuple, Self

from pydantic import NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from pointflow.config.settings import Fraction, Settings, Widths

HEAD_SIZE = 16
BINS_PER_VOXEL = 4


class Form(NamedTuple):
    widths: list[int]
    depths: list[int]
    window: float
    thinning: int
    voxel: float  # metres: the scale at which the authors' absolute constants hold
    residual: bool  # whether a residual block follows a KPConv embedding
    skipped_blocks: int  # those that the ramp of `drop_path` counts before the first real one


FORMS = {
    "s3dis": Form([48, 96, 192, 384], [2, 2, 6, 2], 4.0, 8, 0.04, False, 0),
    "scannet": Form([48, 96, 192, 384, 384], [0, 3, 9, 3, 3], 5.0, 4, 0.02, True, 3),
}


class StratifiedSettings(Settings):
    form: Literal["s3dis", "scannet"] = "s3dis"
    widths: Widths
    depths: list[NonNegativeInt]
    heads: list[PositiveInt]
    window: PositiveFloat  # in voxels, at the first stage. It doubles with each further one.
    bins: PositiveInt  # steps of the position encoding along a window's side
    thinning: PositiveInt  # one point in so many is a sparse key
    stride: PositiveInt = 4
    neighbours: PositiveInt = 16
    expansion: PositiveInt = 4
    drop_path: Fraction = 0.3
    # `dense` only drops the sparse keys. `vanilla` also has shorter tables, indexed differently.
    attention: Literal["stratified", "dense", "vanilla"] = "stratified"
    shift: bool = True
    encoding: list[Literal["query", "key", "value"]] = ["query", "key", "value"]
    embedding: Literal["kpconv", "linear", "max", "average", "point_transformer"] = "kpconv"

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_form(cls, values: Any) -> Any:
        values = {} if values is None else values
        if not isinstance(values, dict):
            return values
        # A wrong value counts as absent here, and its own field reports it.
        form = FORMS.get(str(values.get("form")), FORMS["s3dis"])
        widths, window = values.get("widths"), values.get("window")
        if not (isinstance(widths, list) and all(isinstance(each, int) for each in widths)):
            widths = form.widths
        if not (isinstance(window, (int, float)) and 0 < window < float("inf")):
            window = form.window
        return {
            "widths": widths,
            "depths": form.depths[: len(widths)],
            "heads": [max(1, width // HEAD_SIZE) for width in widths],
            "window": window,
            "bins": max(1, round(window * BINS_PER_VOXEL)),
            "thinning": form.thinning,
        } | values

    @model_validator(mode="after")
    def _check_stages(self) -> Self:
        if not len(self.widths) == len(self.depths) == len(self.heads):
            raise ValueError("`widths`, `depths` and `heads` each need one entry a stage.")
        for width, heads in zip(self.widths, self.heads, strict=True):
            if width % heads:
                raise ValueError(f"a width of {width} does not divide into {heads} `heads`.")
        return self
