"""Point Transformer V3's encoder and decoder, with its paper's values as defaults."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from pointflow.config.components import is_users_own
from pointflow.config.settings import Fraction, Settings, suggest

Curve = Literal["z", "z_trans", "hilbert", "hilbert_trans"]

_WIDTHS = [32, 64, 128, 256, 512]
_PATCHES = {"plain": 1024, "relative": 128}  # a bias for each pair takes memory


class EncoderSettings(Settings):
    widths: Annotated[list[PositiveInt], Field(min_length=1, max_length=16)] = _WIDTHS
    depths: list[NonNegativeInt]
    head_size: PositiveInt = 16
    attention: str = "plain"
    patch: PositiveInt
    curves: Annotated[list[Curve], Field(min_length=1)] = [
        "hilbert",
        "hilbert_trans",
        "z",
        "z_trans",
    ]
    expansion: PositiveInt = 4
    drop_path: Fraction = 0.3

    @model_validator(mode="before")
    @classmethod
    def _defaults_of_stages(cls, values: dict[str, Any]) -> dict[str, Any]:
        # A wrong value counts as absent here, and its own field reports it.
        widths = values.get("widths")
        given = isinstance(widths, list) and all(isinstance(each, int) for each in widths)
        patch = _PATCHES.get(str(values.get("attention")), _PATCHES["plain"])
        return cls._defaults(widths if given and widths else _WIDTHS) | {"patch": patch} | values

    @classmethod
    def _defaults(cls, widths: list[int]) -> dict[str, Any]:
        return {"depths": [2, 2, 2, 6, 2] if len(widths) == 5 else [2] * len(widths)}

    @field_validator("attention")
    @classmethod
    def _check_attention(cls, name: str) -> str:
        if name not in _PATCHES and not is_users_own(name):
            own = "Name a class of your own as `package.module:Class`."
            raise ValueError(f"`{name}` is unknown. {suggest(name, _PATCHES)} {own}")
        return name

    @model_validator(mode="after")
    def _check_stages(self) -> Self:
        if len(self.widths) != len(self.depths):
            raise ValueError("`widths` and `depths` each need one entry a stage.")
        self._check_heads("widths")
        return self

    def _check_heads(self, key: str) -> None:
        if any(width % self.head_size for width in getattr(self, key)):
            raise ValueError(
                f"each of `{key}` must be a multiple of `head_size` ({self.head_size})."
            )


class DecoderSettings(EncoderSettings):
    decoder_widths: list[PositiveInt]
    decoder_depths: list[NonNegativeInt]

    @classmethod
    def _defaults(cls, widths: list[int]) -> dict[str, Any]:
        decoder = widths[1:2] + widths[1:-1]
        own = {"decoder_widths": decoder, "decoder_depths": [2] * len(decoder)}
        return super()._defaults(widths) | own

    @model_validator(mode="after")
    def _check_decoder(self) -> Self:
        if not len(self.decoder_widths) == len(self.decoder_depths) == len(self.widths) - 1:
            raise ValueError(
                "`decoder_widths` and `decoder_depths` each need one entry fewer than `widths`."
            )
        self._check_heads("decoder_widths")
        return self
