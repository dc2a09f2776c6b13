import json
import re

import huggingface_hub
import pytest
import safetensors.torch
import torch
from torch.testing import assert_close

from benchmarks.deformable_detr import from_checkpoint, random_peer
from pointflow.errors import InputError
from pointflow.models.deformable_detr import DeformableDetr
from pointflow.models.deformable_detr.checkpoint import describe
from pointflow.models.deformable_detr.renaming import rename

NAMES = ["N/A", "Cat", "dog", "N/A", "kite"]
SMALL = {
    "backbone": "test_resnet",
    "id2label": dict(enumerate(NAMES)),
    "d_model": 128,
    "dropout": 0.0,
    "num_queries": 12,
    "two_stage_num_proposals": 9,
    "encoder_layers": 2,
    "decoder_layers": 3,
    **dict.fromkeys(["encoder_ffn_dim", "decoder_ffn_dim"], 48),
    **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], 4),
    **dict.fromkeys(["encoder_n_points", "decoder_n_points"], 3),
}
NATIVE = {
    "model_type": "resnet",
    "layer_type": "basic",
    "depths": [2, 2, 2, 2],
    "hidden_sizes": [64, 128, 256, 512],
    "out_indices": [3, 4],
}
VARIANTS = {
    "plain": {},
    "refined": {"with_box_refine": True},
    "two-stage": {"with_box_refine": True, "two_stage": True},
    "single-scale": {"num_feature_levels": 1},
    "dc5": {"num_feature_levels": 1, "dilation": True},
    "five levels": {"num_feature_levels": 5},
    "native resnet": {"backbone": None, "backbone_config": NATIVE},
}
SIZES = torch.tensor([[131, 170], [90, 203]])


def save(folder, variant="plain"):
    peer = random_peer(**SMALL | VARIANTS[variant])
    peer.save_pretrained(folder)
    return peer


def padded_batch():
    mask = torch.zeros(2, *SIZES.amax(dim=0), dtype=torch.long)
    for each, (height, width) in zip(mask, SIZES, strict=True):
        each[:height, :width] = 1
    return torch.randn(2, 3, *mask.shape[1:]) * mask[:, None], mask


def assert_matches(folder, peer):
    pixels, mask = padded_batch()
    with torch.no_grad():
        found, expected = from_checkpoint(str(folder))(pixels, SIZES), peer(pixels, mask)
    assert expected.logits.std(dim=1).min() > 0.01  # the queries have not collapsed
    assert_close(found.logits, expected.logits[None], atol=1e-4, rtol=0)
    assert_close(found.boxes, expected.pred_boxes[None], atol=1e-4, rtol=0)
    return found, expected


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(folder, change):
    path = folder / "model.safetensors"
    safetensors.torch.save_file(change(safetensors.torch.load(path.read_bytes())), path)


@pytest.mark.parametrize("variant", VARIANTS)
def test_outputs_match_transformers_on_a_padded_batch(tmp_path, variant):
    found, expected = assert_matches(tmp_path, save(tmp_path, variant))
    if variant == "two-stage":
        assert_close(found.proposal_logits, expected.enc_outputs_class, atol=1e-4, rtol=0)
        boxes = expected.enc_outputs_coord_logits.sigmoid()
        assert_close(found.proposal_boxes, boxes, atol=1e-4, rtol=0)
    else:
        assert found.proposal_logits is found.proposal_boxes is None


@pytest.mark.parametrize("variant", ["plain", "two-stage"])
def test_every_layer_and_gradient_matches_transformers(tmp_path, variant):
    peer = save(tmp_path, variant)
    model = from_checkpoint(str(tmp_path), dropout=0.0).train()
    pixels, mask = padded_batch()
    found, expected = model(pixels, SIZES), peer(pixels, mask)
    layers = expected.intermediate_hidden_states.unbind(1)
    logits = torch.stack([head(rows) for head, rows in zip(peer.class_embed, layers, strict=False)])
    assert_close(found.logits, logits, atol=1e-4, rtol=0)

    (found.logits.square().mean() + found.boxes[-1].square().mean()).backward()
    (logits.square().mean() + expected.pred_boxes.square().mean()).backward()
    theirs = {
        name: torch.zeros_like(each) if each.grad is None else each.grad
        for name, each in peer.named_parameters()
    }
    theirs = rename(theirs, model.settings)
    for name, each in model.named_parameters():
        if each.requires_grad:
            ours = torch.zeros_like(each) if each.grad is None else each.grad
            assert (ours - theirs[name]).norm() <= 0.01 * theirs[name].norm(), name


def test_names_of_transformers_5_and_all_aliases_load(tmp_path):
    peer = save(tmp_path, "two-stage")
    in_memory = {name: each.clone() for name, each in peer.state_dict().items()}
    assert "model.encoder.layers.0.mlp.fc1.bias" in in_memory
    edit_weights(tmp_path, lambda _: in_memory)
    assert_matches(tmp_path, peer)


def test_config_of_transformers_4_loads(tmp_path):
    peer = save(tmp_path, "dc5")
    edit_config(tmp_path, backbone_config=None, backbone="test_resnet", use_timm_backbone=True)
    assert_matches(tmp_path, peer)


def test_classes_take_their_rows_by_name_and_proposals_keep_theirs(tmp_path):
    peer = save(tmp_path, "two-stage")
    architecture, names = describe(str(tmp_path))
    assert names == NAMES
    model = DeformableDetr(3, checkpoint=str(tmp_path), **architecture)
    fresh = model.heads[0].classes.weight[1].clone()
    model.load_pretrained(["KITE", "zebra", "cat"])
    for ours, theirs in zip(model.heads, peer.class_embed, strict=False):
        assert torch.equal(ours.classes.weight[[0, 2]], theirs.weight[[4, 1]])
        assert torch.equal(ours.classes.weight[1], fresh)
        assert ours.classes.bias[1].sigmoid().item() == pytest.approx(0.01)
    assert torch.equal(model.queries.head.classes.weight[0], peer.class_embed[-1].weight[0])
    with pytest.raises(InputError, match="3 classes needs as many names"):
        model.load_pretrained()


def test_model_built_otherwise_is_refused(tmp_path):
    save(tmp_path)
    architecture = describe(str(tmp_path))[0] | {"dilation": True}  # the shapes would all fit
    with pytest.raises(InputError, match="built with dilation=False"):
        DeformableDetr(5, checkpoint=str(tmp_path), **architecture).load_pretrained()


@pytest.mark.parametrize(
    ("name", "tensor", "message"),
    [
        ("model.level_embed", None, "nothing for levels.embeddings"),
        ("model.decoder.bbox_embed.1.layers.0.bias", None, "nothing for heads.1.hidden.0.bias"),
        ("model.decoder.layers.0.self_attn.k_proj.bias", None, "nothing for decoder.0.self_att"),
        ("mask_head.weight", torch.ones(1), "no place for mask_head.weight"),
        (
            "model.level_embed",
            torch.ones(2, 128),
            "is (2, 128), where config.json implies (4, 128)",
        ),
        ("bbox_embed.1.layers.2.bias", torch.ones(4), "differs from another copy"),
    ],
)
def test_missing_extra_or_contradictory_weights_are_refused(tmp_path, name, tensor, message):
    save(tmp_path, "refined")
    edit_weights(
        tmp_path, lambda old: {k: v for k, v in (old | {name: tensor}).items() if v is not None}
    )
    with pytest.raises(InputError, match=re.escape(message)):
        from_checkpoint(str(tmp_path))


def test_cut_or_pickled_weights_are_refused(tmp_path):
    save(tmp_path)
    path = tmp_path / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"Cannot use the model\.safetensors"):
        from_checkpoint(str(tmp_path))
    path.rename(tmp_path / "pytorch_model.bin")
    with pytest.raises(InputError, match="Pickled weights are never read"):
        from_checkpoint(str(tmp_path))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "detr"}, "`model_type` is 'detr'"),
        ({"position_embedding_type": "learned"}, "only 'sine'"),
        ({"decoder_n_points": 2}, "`encoder_n_points` and `decoder_n_points` differ"),
        ({"d_model": "wide"}, "width: should be a valid integer"),
        ({"backbone_config": {"model_type": "swin"}}, "transformers' 'swin'"),
        ({"backbone_config": {"model_type": "resnet", "depths": [1]}}, "none of resnet18"),
        ({"backbone_kwargs": {"out_indices": [1, 4]}}, "skip a stage"),
    ],
)
def test_other_architectures_are_refused(tmp_path, config, message):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "deformable_detr"} | config))
    with pytest.raises(InputError, match=message):
        describe(str(tmp_path))


def test_hub_name_loads_through_the_client(tmp_path, monkeypatch):
    peer = save(tmp_path)
    files = {("someone/detector", each.name): each for each in tmp_path.iterdir()}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *key: files[key])
    assert_matches("someone/detector", peer)


def test_mistyped_folder_is_named(tmp_path):
    with pytest.raises(InputError, match=f"no folder {tmp_path}/absent"):
        describe(str(tmp_path / "absent"))
