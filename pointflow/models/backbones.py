"""Image backbones from timm. Building one downloads nothing."""

from typing import Any

import timm
from torch import Tensor

from pointflow.config.settings import suggest, wrong_setting
from pointflow.models.hub import WEIGHTS, download


def feature_maps(name: str, section: str, **options: Any) -> Any:
    """A network that returns its stages' maps. `section` holds its settings in params.yaml."""
    where = f"{section}.backbone"
    if not timm.is_model(name):
        hint = suggest(name, timm.list_models())
        hint = hint if hint.startswith("Did") else "`timm.list_models()` gives its names."
        raise wrong_setting(where, f"timm has no `{name}`. {hint}")
    try:
        body: Any = timm.create_model(name, features_only=True, **options)
    except (RuntimeError, TypeError, AssertionError, IndexError, ValueError) as error:
        problem = (
            f"timm cannot give {len(options['out_indices'])} feature maps of {name} at the strides "
            f"needed ({error!r}). Choose another backbone."
        )
        raise wrong_setting(where, problem) from None
    if body.pretrained_cfg.get("fixed_input_size"):
        problem = f"{name} takes images of one size only. Choose a convolutional backbone."
        raise wrong_setting(where, problem)
    return body


def imagenet_weights(name: str, section: str, **options: Any) -> dict[str, Tensor]:
    """The state of `feature_maps` with these arguments."""
    mend = f"To train from scratch, set {section}.pretrained to false."
    published = timm.get_pretrained_cfg(name)
    if not (published and published.hf_hub_id):
        raise wrong_setting(f"{section}.backbone", f"timm has no weights for {name}. {mend}")
    # Given a file, timm cannot fall back on a pickle.
    source = {"file": str(download(published.hf_hub_id, WEIGHTS, mend))}
    trained = feature_maps(name, section, pretrained=True, pretrained_cfg_overlay=source, **options)
    return trained.state_dict()
