import copy

import huggingface_hub
import pytest
import safetensors.torch
import timm
import torch
from torch.nn import functional
from torch.testing import assert_close

from pointflow.config.deformable_detr import DeformableDetrSettings
from pointflow.errors import InputError
from pointflow.models.deformable_detr import DeformableDetr, dense

SMALL = {
    "backbone": "test_resnet",
    "width": 64,
    "feedforward": 32,
    "encoder_layers": 1,
    "decoder_layers": 2,
    "queries": 200,
}
SIZES = torch.tensor([[70, 90], [50, 61]])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def small(**settings):
    return DeformableDetr(3, **SMALL | settings)


def step(model):
    found = model(torch.randn(2, 3, 70, 90), SIZES)
    sum(each.square().mean() for each in found if each is not None).backward()
    return found


@pytest.mark.parametrize(
    ("settings", "trainable"),
    [
        ({"levels": 1}, 33_844_193),
        ({"levels": 1, "dilation": True}, 33_844_193),
        ({}, 39_847_265),
        ({"refine": True}, 40_627_260),
        ({"two_stage": True}, 40_959_129),
    ],
)
def test_parameter_counts_are_the_published_models(settings, trainable):
    parameters = list(DeformableDetr(91, **settings).parameters())
    assert sum(each.numel() for each in parameters if each.requires_grad) == trainable
    assert sum(each.numel() for each in parameters if not each.requires_grad) == 222_400


@pytest.mark.parametrize("refine", [False, True])
def test_untrained_model_has_the_official_priors(refine):
    model = small(refine=refine)
    assert_close(step(model).boxes[..., 2:], torch.full((2, 2, 200, 2), 0.1192), atol=1e-4, rtol=0)
    ways = torch.tensor([[1, 0], [1, 1], [0, 1], [-1, 1], [-1, 0], [-1, -1], [0, -1], [1, -1.0]])
    offsets = model.decoder[1].attention.sampling_offsets.bias.view(8, 4, 4, 2)
    for point in range(4):
        assert_close(offsets[:, 2, point], ways * (point + 1))


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.parametrize("two_stage", [False, True])
def test_from_scratch_every_parameter_trains_and_nothing_downloads(
    monkeypatch, two_stage, bfloat16
):
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", None)
    model = small(pretrained=False, two_stage=two_stage)
    model.load_pretrained()
    with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
        found = step(model)
    assert found.logits.dtype == found.boxes.dtype == torch.float32
    assert found.logits.shape == (2, 2, 9 * 12 + 5 * 6 + 3 * 3 + 2 * 2 if two_stage else 200, 3)
    assert all(each.grad.isfinite().all() for each in model.parameters())
    assert model.backbone.body.bn1.num_batches_tracked == 1


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet", "test_convnext"])
def test_pretrained_backbone_is_timms_in_evaluation_mode(tmp_path, monkeypatch, name):
    published = timm.create_model(name).eval()
    for tensor in published.state_dict().values():
        if tensor.dim() == 1:
            tensor.uniform_(0.5, 1)
    safetensors.torch.save_file(published.state_dict(), tmp_path / "model.safetensors")
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, file: tmp_path / file)
    backbone = copy.deepcopy(small(backbone=name)).train().backbone
    backbone.load_pretrained()

    pixels = torch.randn(2, 3, 70, 90)
    expected = published.forward_intermediates(pixels, indices=3, intermediates_only=True)
    assert_close(backbone(pixels), expected, atol=1e-3, rtol=1e-4)
    trained = [each.requires_grad for each in backbone.parameters()]
    assert trained == sorted(trained) and not trained[0] and trained[-1]


def test_failed_download_says_how_to_go_on(monkeypatch):
    def offline(*_):
        raise ConnectionError("no route")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(InputError, match=r"timm/test_resnet.*no route.*model\.pretrained to false"):
        small().load_pretrained()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backbone": "resnet_50"}, "Did you mean `resnet50`"),
        ({"backbone": "resnet18.absent"}, "model.backbone"),
        ({"backbone": "test_vit"}, "one size only"),
        ({"levels": 7, "stages": 7}, "cannot give 7 feature maps"),
        ({"heads": 5}, "does not divide"),
        ({"two_stage": True, "refine": False}, "needs `refine: true`"),
    ],
)
def test_wrong_settings_are_explained(settings, message):
    with pytest.raises(InputError, match=message):
        small(**settings)


def test_checkpoint_leaves_no_architecture_to_contradict():
    resolved = DeformableDetrSettings.parse({"checkpoint": "a/b"}, "model").resolved()
    assert resolved == {"checkpoint": "a/b", "dropout": 0.1}
    assert DeformableDetrSettings.parse(resolved, "model").resolved() == resolved
    with pytest.raises(InputError, match="remove `refine`"):
        DeformableDetrSettings.parse(resolved | {"refine": False}, "model")


def test_dropout_has_its_rate_and_keeps_the_mean():
    layer = dense.FeedForward(7, 7, dropout=0.25)
    for linear in (layer.expand, layer.contract):
        linear.load_state_dict({"weight": torch.eye(7), "bias": torch.zeros(7)})
    rows = torch.ones(3, 5001, 7, requires_grad=True)
    found = layer(rows)
    found.sum().backward()
    assert (found == 0).float().mean().item() == pytest.approx(0.25, abs=0.005)
    assert_close(found.unique(), torch.tensor([0, 4 / 3]))
    assert_close(rows.grad, found.detach())


def test_residual_dropout_scales_only_the_update(monkeypatch):
    rows, update, kept = torch.randn(5, 8), torch.randn(5, 8), torch.randint(2, (5, 8)).float()
    monkeypatch.setattr(dense, "_kept", lambda *_: kept)
    expected = functional.layer_norm(rows + update * kept / 0.75, [8])
    assert_close(dense.AddAndNorm(8, dropout=0.25)(rows, update), expected)
