"""Image backbones from timm. Building one downloads nothing."""

from typing import Any

import timm
from torch import Tensor

from pointflow.config.settings import suggest, wrong_setting


def feature_maps(name: str, where: str, **options: Any) -> Any:
    """A network that returns its stages' maps. `where` is the setting that names it."""
    if not timm.is_model(name):
        raise wrong_setting(
            where, f"timm has no `{name}`. {suggest(name, timm.list_models('resnet*'))}"
        )
    try:
        return timm.create_model(name, features_only=True, **options)
    except (TypeError, RuntimeError, AssertionError, IndexError) as error:
        problem = f"`{name}` cannot give the maps that this model needs ({error}). Try a ResNet."
        raise wrong_setting(where, problem) from None


def imagenet_weights(name: str, section: str) -> dict[str, Tensor]:
    """By the names that they have in `feature_maps`. `section` holds the backbone's settings."""
    try:
        return timm.create_model(name, pretrained=True, features_only=True).state_dict()
    except Exception as error:  # The hub's client raises many kinds.
        cause = str(error).partition("\n")[0]
        raise wrong_setting(
            f"{section}.backbone",
            f"the weights of `{name}` could not be fetched ({cause}). Connect to the Hugging Face "
            f"hub, or set {section}.pretrained to false.",
        ) from None
