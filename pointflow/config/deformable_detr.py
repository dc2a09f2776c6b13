"""Settings of Deformable DETR, with its paper's values as defaults."""

from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt, model_validator

from pointflow.config.settings import Fraction, Settings

NORM_GROUPS = 32

CONFIG, WEIGHTS = "config.json", "model.safetensors"  # the files of a checkpoint


class Architecture(Settings):
    """The settings that a checkpoint dictates."""

    backbone: str = "resnet50"  # a timm name, with or without the tag of its weights
    pretrained: bool = True  # trained weights come with frozen norms, stem and first stage
    dilation: bool = False  # DC5: the last stage keeps a stride of 16
    levels: PositiveInt = 4
    stages: PositiveInt | None = None  # the levels that come from the backbone; by default up to 3
    width: Annotated[int, Field(gt=0, multiple_of=NORM_GROUPS)] = 256
    feedforward: PositiveInt = 1024
    heads: PositiveInt = 8
    points: PositiveInt = 4  # for each head and level
    encoder_layers: PositiveInt = 6
    decoder_layers: PositiveInt = 6
    queries: PositiveInt = 300
    refine: bool = False
    two_stage: bool = False

    @property
    def backbone_levels(self) -> int:
        return self.stages or min(self.levels, 3)

    @model_validator(mode="before")
    @classmethod
    def _two_stages_refine(cls, values: Any) -> Any:
        two_stage = isinstance(values, dict) and values.get("two_stage") is True
        return {"refine": True} | values if two_stage else values

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if self.width % self.heads:
            raise ValueError(
                f"a `width` of {self.width} does not divide into {self.heads} `heads`."
            )
        if self.backbone_levels > self.levels:
            raise ValueError(f"`stages` can be at most `levels` ({self.levels}).")
        if self.two_stage and not self.refine:
            raise ValueError("`two_stage` needs `refine: true`.")
        return self


class NetworkSettings(Architecture):
    """What the network is built with: a checkpoint comes with the architecture that it dictates."""

    dropout: Fraction = 0.1
    checkpoint: Annotated[str, Field(min_length=1)] | None = None


class DeformableDetrSettings(NetworkSettings):
    """What params.yaml may say: an architecture or a checkpoint, so that neither overrules."""

    def resolved(self, *without: str) -> dict[str, Any]:
        return super().resolved(*without, *(Architecture.model_fields if self.checkpoint else ()))

    @model_validator(mode="after")
    def _check_checkpoint(self) -> Self:
        given = [f"`{key}`" for key in Architecture.model_fields if key in self.model_fields_set]
        if self.checkpoint and given:
            raise ValueError(
                f"`checkpoint` decides the architecture, so remove {', '.join(given)}. "
                "A follow-up takes its parent's settings and weights, and no other checkpoint."
            )
        return self
