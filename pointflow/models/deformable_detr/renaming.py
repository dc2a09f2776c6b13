"""From the names that transformers 4 and 5 give the weights to ours."""

import re
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from pointflow.config.deformable_detr import Architecture

# Each applies in turn, to what the earlier ones have left.
_RULES: list[tuple[str, str | Callable[[re.Match[str]], str]]] = [
    (r"^model\.", ""),
    (r"^backbone\.(conv_encoder\.)?model\.(_backbone\.)?", "backbone.body."),
    # transformers' own ResNet
    (r"\.embedder\.embedder\.", ".layer.0."),
    (r"\.encoder\.stages\.(\d)\.layers\.", lambda match: f".layer{int(match[1]) + 1}."),
    (r"\.layer\.(\d)\.convolution\.", lambda match: f".conv{int(match[1]) + 1}."),
    (r"\.layer\.(\d)\.normalization\.", lambda match: f".bn{int(match[1]) + 1}."),
    (r"\.shortcut\.convolution\.", ".downsample.0."),
    (r"\.shortcut\.normalization\.", ".downsample.1."),
    # Levels and queries
    (r"^input_proj\.", "levels.projections."),
    (r"^level_embed$", "levels.embeddings"),
    (r"^query_position_embeddings\.weight$", "queries.table"),
    (r"^reference_points\.", "queries.reference_points."),
    (r"^enc_output\.", "queries.project.0."),
    (r"^enc_output_norm\.", "queries.project.1."),
    (r"^pos_trans\.", "queries.embed.0."),
    (r"^pos_trans_norm\.", "queries.embed.1."),
    # Layers
    (r"^(encoder|decoder)\.layers\.", r"\1."),
    (r"^(encoder\.\d+)\.self_attn", r"\1.attention"),
    (r"^(decoder\.\d+)\.encoder_attn", r"\1.attention"),
    (r"^(decoder\.\d+)\.self_attn", r"\1.self_attention"),
    (r"attention_layer_norm\.", "attention_norm."),
    (r"\.self_attention\.o_proj\.", ".self_attention.out_proj."),
    (r"coder(\.\d+)(\.mlp)?\.fc1\.", r"coder\1.feedforward.expand."),
    (r"coder(\.\d+)(\.mlp)?\.fc2\.", r"coder\1.feedforward.contract."),
    (r"coder(\.\d+)\.final_layer_norm\.", r"coder\1.feedforward_norm."),
    # Heads, which the decoder may hold under a second name
    (r"^(?:decoder\.)?class_embed\.(\d+)\.", r"heads.\1.classes."),
    (r"^(?:decoder\.)?bbox_embed\.(\d+)\.layers\.2\.", r"heads.\1.correction."),
    (r"^(?:decoder\.)?bbox_embed\.(\d+)\.layers\.0\.", r"heads.\1.hidden.0."),
    (r"^(?:decoder\.)?bbox_embed\.(\d+)\.layers\.1\.", r"heads.\1.hidden.2."),
]


def rename(stored: Mapping[str, Tensor], settings: Architecture) -> dict[str, Tensor]:
    """Raises a ValueError if two names of what is one tensor here hold different values."""
    weights: dict[str, Tensor] = {}
    for original, tensor in stored.items():
        if original.endswith("num_batches_tracked"):
            continue
        name = original
        for pattern, replacement in _RULES:
            name = re.sub(pattern, replacement, name)
        if not settings.refine:
            name = re.sub(r"^heads\.\d+", "heads.0", name)
        if name in weights and not torch.equal(weights[name], tensor):
            raise ValueError(f"{original} differs from another copy of the same head")
        weights[name] = tensor
    _pack_attention(weights)
    if settings.refine:
        _spread_tied_heads(weights, settings.decoder_layers + settings.two_stage)
    if settings.two_stage:
        last = f"heads.{settings.decoder_layers}."
        return {name.replace(last, "queries.head."): each for name, each in weights.items()}
    return weights


def _pack_attention(weights: dict[str, Tensor]) -> None:
    """torch's attention keeps the maps of queries, keys and values as one."""
    for name in [name for name in weights if ".self_attention.q_proj." in name]:
        parts = [name.replace("q_proj", f"{part}_proj") for part in "qkv"]
        if all(part in weights and weights[part].shape == weights[name].shape for part in parts):
            packed = torch.cat([weights.pop(part) for part in parts])
            weights[name.replace("q_proj.", "in_proj_")] = packed


def _spread_tied_heads(weights: dict[str, Tensor], count: int) -> None:
    """transformers 5 may tie the heads even under refinement, and then stores only the first."""
    for kind in ("classes", "(hidden|correction)"):
        names = [name for name in weights if re.match(rf"heads\.\d+\.{kind}\.", name)]
        if all(name.startswith("heads.0.") for name in names):
            for name in names:
                for number in range(1, count):
                    weights[name.replace("heads.0.", f"heads.{number}.")] = weights[name]
