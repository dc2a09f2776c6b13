"""Checkpoints as transformers saves them: their architecture, classes and weights."""

import json
from collections.abc import Collection, Sequence
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from pointflow.config.deformable_detr import Architecture
from pointflow.errors import InputError
from pointflow.models.deformable_detr.renaming import rename
from pointflow.models.hub import CONFIG, WEIGHTS, checkpoint_file

# Each of our settings, and the keys that hold it. Both libraries have the same defaults.
_KEYS = {
    "levels": ["num_feature_levels"],
    "width": ["d_model"],
    "feedforward": ["encoder_ffn_dim", "decoder_ffn_dim"],
    "heads": ["encoder_attention_heads", "decoder_attention_heads"],
    "points": ["encoder_n_points", "decoder_n_points"],
    "encoder_layers": ["encoder_layers"],
    "decoder_layers": ["decoder_layers"],
    "queries": ["num_queries"],
    "refine": ["with_box_refine"],
    "two_stage": ["two_stage"],
}
_FIXED = {"activation_function": "relu", "position_embedding_type": "sine", "num_channels": 3}
_FIXED_IN_RESNET = {
    "hidden_act": "relu",
    "embedding_size": 64,
    "downsample_in_first_stage": False,
    "downsample_in_bottleneck": False,
}
# transformers' own ResNets, by their blocks and depths, as timm names them.
_RESNETS = {
    ("basic", 2, 2, 2, 2): "resnet18",
    ("basic", 3, 4, 6, 3): "resnet34",
    ("bottleneck", 2, 2, 2, 2): "resnet26",
    ("bottleneck", 3, 4, 6, 3): "resnet50",
    ("bottleneck", 3, 4, 23, 3): "resnet101",
    ("bottleneck", 3, 8, 36, 3): "resnet152",
}


def describe(checkpoint: str) -> tuple[dict[str, Any], list[str]]:
    """The settings that a checkpoint dictates, and its class names by output index."""
    path = checkpoint_file(checkpoint, CONFIG)
    try:
        config = json.loads(path.read_bytes())
        if (kind := config.get("model_type")) != "deformable_detr":
            raise ValueError(f"its `model_type` is {kind!r}, not 'deformable_detr'")
        return _architecture(config), _class_names(config)
    except (ValueError, TypeError, AttributeError, LookupError) as error:
        raise InputError(
            f"Cannot use the {CONFIG} of {checkpoint}: {error}. Choose another model.checkpoint."
        ) from None


def _architecture(config: dict[str, Any]) -> dict[str, Any]:
    _require(config, _FIXED)
    keys = _KEYS | ({"queries": ["two_stage_num_proposals"]} if config.get("two_stage") else {})
    settings = {}
    for setting, names in keys.items():
        values = [config.get(name, Architecture.model_fields[setting].default) for name in names]
        if values[0] != values[-1]:
            raise ValueError(f"`{names[0]}` and `{names[-1]}` differ, and pointflow has one value")
        settings[setting] = values[0]
    try:
        return Architecture.parse(settings | _backbone(config, settings["levels"]), "").resolved()
    except InputError as error:
        raise ValueError(str(error).removeprefix("params.yaml: ").rstrip(".")) from None


def _backbone(config: dict[str, Any], levels: int) -> dict[str, Any]:
    inner: Any = config.get("backbone_config")
    if not inner:  # before transformers 5, a timm backbone had no section of its own
        if not config.get("use_timm_backbone", True):
            raise ValueError("it has no `backbone_config`")
        inner = {
            "model_type": "timm_backbone",
            "backbone": config.get("backbone") or "resnet50",
            "out_indices": [2, 3, 4] if levels > 1 else [4],
            "output_stride": 16 if config.get("dilation") else None,
            **(config.get("backbone_kwargs") or {}),
        }
    indices = inner.get("out_indices") or inner.get("_out_indices") or [-1]
    if indices != list(range(indices[0], indices[-1] + 1)):
        raise ValueError(f"its backbone's `out_indices`, {indices}, skip a stage")
    if (stride := inner.get("output_stride")) not in (None, 16, 32):
        raise ValueError(f"its backbone's `output_stride` is {stride}, not 16 or 32")

    if (kind := inner.get("model_type")) == "timm_backbone":
        name = inner["backbone"]
    elif kind == "resnet":
        _require(inner, _FIXED_IN_RESNET)
        form = (inner.get("layer_type", "bottleneck"), *inner.get("depths", (3, 4, 6, 3)))
        if not (name := _RESNETS.get(form)):
            raise ValueError(f"its ResNet is none of {', '.join(_RESNETS.values())}")
    else:
        raise ValueError(f"its backbone is transformers' {kind!r}, not a ResNet or one of timm's")
    return {"backbone": name, "stages": len(indices), "dilation": stride == 16}


def _require(config: dict[str, Any], fixed: dict[str, Any]) -> None:
    for key, value in fixed.items():
        if config.get(key, value) != value:
            raise ValueError(f"`{key}` is {config[key]!r}, and pointflow has only {value!r}")


def _class_names(config: dict[str, Any]) -> list[str]:
    # transformers leaves its default of two nameless classes unsaid.
    names = config.get("id2label") or {}
    count = len(names) or config.get("num_labels", 2)
    return [str(names.get(str(index), f"LABEL_{index}")) for index in range(count)]


def load_checkpoint(
    model: nn.Module, checkpoint: str, built: Architecture, classes: Sequence[str] | None
) -> None:
    """Fills every tensor of a model that was `built` as `describe` says, or raises."""
    dictated, known = describe(checkpoint)
    own = built.resolved() | {"stages": built.backbone_levels}
    if differing := [f"{key}={value!r}" for key, value in dictated.items() if own[key] != value]:
        raise InputError(f"{checkpoint} needs a model built with {', '.join(differing)}.")
    if any(isinstance(each, nn.BatchNorm2d) and [*each.children()] for each in model.modules()):
        raise InputError(
            f"{checkpoint} was trained on a {built.backbone} whose activations transformers had "
            "dropped along with its BatchNorms. Choose a checkpoint with a ResNet."
        )
    try:
        stored = safetensors.torch.load_file(checkpoint_file(checkpoint, WEIGHTS))
        weights = rename(stored, built)
    except (safetensors.SafetensorError, ValueError) as error:
        raise _unusable(checkpoint, str(error)) from None

    fresh = {key: each for key, each in model.state_dict().items() if "num_batches" not in key}
    if missing := fresh.keys() - weights.keys():
        raise _unusable(checkpoint, f"it has nothing for {_some(missing)}")
    if extra := weights.keys() - fresh.keys():
        raise _unusable(checkpoint, f"the model has no place for {_some(extra)}")
    for key, tensor in fresh.items():
        is_by_class = ".classes." in key
        shape = (len(known), *tensor.shape[1:]) if is_by_class else tuple(tensor.shape)
        if (found := tuple(weights[key].shape)) != shape:
            raise _unusable(checkpoint, f"{key} is {found}, where {CONFIG} implies {shape}")
        if is_by_class:
            if len(tensor) != len(names := known if classes is None else classes):
                raise InputError(
                    f"A model with {len(tensor)} classes needs as many names to start from "
                    f"{checkpoint}, not {len(names)}."
                )
            # The proposals' rows are not classes: the first is "any object", and the rest idle.
            rows = _rows(known, known if key.startswith("queries.") else names)
            weights[key] = _with_rows(tensor, weights[key], rows)
    model.load_state_dict(weights, strict=False)


def _rows(known: Sequence[str], classes: Sequence[str]) -> dict[int, int]:
    """The checkpoint's row for each class that has one."""
    if list(classes) == list(known):  # names may repeat, as COCO's "N/A" does
        return {row: row for row in range(len(known))}
    by_name = {name.casefold(): row for row, name in reversed(list(enumerate(known)))}
    names = (name.casefold() for name in classes)
    return {row: by_name[name] for row, name in enumerate(names) if name in by_name}


def _with_rows(fresh: Tensor, stored: Tensor, rows: dict[int, int]) -> Tensor:
    taken = [stored[rows[n]].to(fresh) if n in rows else row for n, row in enumerate(fresh)]
    return torch.stack(taken)


def _some(keys: Collection[str]) -> str:
    first = ", ".join(sorted(keys)[:3])
    return first if len(keys) <= 3 else f"{first} and {len(keys) - 3} more"


def _unusable(checkpoint: str, cause: str) -> InputError:
    return InputError(
        f"Cannot use the {WEIGHTS} of {checkpoint}: {cause}. "
        "Fetch it again, or save it anew from transformers' DeformableDetrForObjectDetection."
    )
