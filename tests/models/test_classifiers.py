import numpy as np
import pytest
import torch

from pointflow.config.models import MODELS
from pointflow.data.clouds import Clouds
from tests.projects import TINY_MODELS

each_model = pytest.mark.parametrize("name", TINY_MODELS)


def build(name, classes=5, features=0, **options):
    torch.manual_seed(0)
    return MODELS[name]["classification"].load()(classes, features, **options)


def shapes(*sizes):
    random = np.random.default_rng(0)
    return [{key: random.uniform(-1, 1, (size, 3)) for key in ("xyz", "normal")} for size in sizes]


def logits(model, samples):
    output = model(Clouds.pack(samples, ["normal"]))
    return output.logits if isinstance(output, tuple) else output


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        ("pointnet", {}, 3_480_049),
        ("pointnet", {"transforms": False}, 819_624),
        ("pointnet2", {}, 1_475_688),
        ("pointnet2", {"grouping": "msg"}, 1_747_368),
        ("point_transformer", {}, 2_159_682),
        ("point_transformer", {"features": 3}, 2_159_778),
        ("point_transformer_v3", {"features": 3}, 38_842_792),
    ],
)
def test_parameter_counts_follow_from_the_papers_layers(name, options, count):
    assert sum(each.numel() for each in build(name, 40, **options).parameters()) == count


@each_model
def test_a_prediction_ignores_its_batch_mates(name):
    model, samples = build(features=3, **TINY_MODELS[name]), shapes(100, 100, 3, 1, 40)
    for parameter in model.parameters():  # so that no T-Net is the identity
        parameter.data += 0.1 * torch.randn_like(parameter)
    alone = torch.cat([logits(model.eval(), [sample]) for sample in samples])
    torch.testing.assert_close(logits(model, samples), alone, atol=1e-5, rtol=1e-5)
    assert len(alone.unique(dim=0)) == len(samples)


@each_model
@pytest.mark.parametrize("bfloat16", [False, True])
def test_ragged_clouds_train_every_parameter(name, bfloat16):
    model = build(features=3, **TINY_MODELS[name])
    with torch.autocast("cpu", enabled=bfloat16):
        logits(model, shapes(100, 2, 1, 40)).square().sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@each_model
def test_reference_operators_give_the_same_logits(name, monkeypatch):
    model, samples = build(features=3, **TINY_MODELS[name]).eval(), shapes(300, 7)
    fast = logits(model, samples)
    monkeypatch.setenv("POINTFLOW_OPS", "reference")
    torch.testing.assert_close(logits(model, samples), fast)


def test_pointnet_ignores_the_order_of_points():
    model, [sample] = build(features=3, **TINY_MODELS["pointnet"]).eval(), shapes(50)
    backwards = {key: values[::-1] for key, values in sample.items()}
    torch.testing.assert_close(logits(model, [backwards]), logits(model, [sample]))


def test_pointnet_penalises_a_feature_transform_that_is_no_rotation():
    model, clouds = build(**TINY_MODELS["pointnet"]), Clouds.pack(shapes(20, 20))
    assert model(clouds).penalty.tolist() == [0, 0]
    model.feature_transform.matrix.bias.data = torch.eye(8).flatten()  # A = 2I, so A A^T - I = 3I
    assert model(clouds).penalty.tolist() == pytest.approx([0.016 * 8 * 9] * 2)
