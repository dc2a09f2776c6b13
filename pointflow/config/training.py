"""Settings of the training loop, which are the same for every task."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from pointflow.config.settings import Fraction, Seed, Settings


class Schedule(Settings):
    """A multiplier that falls from 1 as training goes on."""

    name: Literal["cosine", "step", "constant"] = "cosine"
    warmup: Fraction = 0.0
    floor: Fraction = 0.0
    factor: Annotated[float, Field(gt=0, le=1)] = 0.1
    every: PositiveFloat | None = None
    milestones: list[PositiveFloat] = []

    @model_validator(mode="after")
    def _check_steps(self) -> Self:
        if (self.name == "step") != bool(self.every or self.milestones):
            raise ValueError("`name: step` goes together with `every` or `milestones`.")
        return self


class NormMomentum(Settings):
    start: Annotated[float, Field(gt=0, le=1)]
    schedule: Schedule = Schedule(name="constant")


class ParameterGroup(Settings):
    match: str
    lr_scale: NonNegativeFloat = 1.0
    weight_decay: NonNegativeFloat | None = None


class TrainSettings(Settings):
    epochs: NonNegativeInt = 50  # 0 keeps the starting weights, to evaluate them
    batch: PositiveInt = 32
    lr: PositiveFloat = 0.001
    seed: Seed = 0
    optimiser: Literal["adamw", "adam", "sgd"] = "adamw"
    momentum: Fraction = 0.9
    weight_decay: NonNegativeFloat = 0.0001
    groups: list[ParameterGroup] = []
    schedule: Schedule = Schedule(warmup=0.05)
    norm_momentum: NormMomentum | None = None
    sync_norm: bool = False
    accumulate: PositiveInt = 1
    clip: PositiveFloat | None = None
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    validation: Fraction = 0.1
    keep: Literal["last", "best"] = "last"
