import copy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from pointflow import ops
from pointflow.config.models import MODELS
from pointflow.data.clouds import Clouds
from pointflow.errors import InputError
from pointflow.models.layers import JoiningMLP, to_points
from pointflow.models.levels import Level
from tests.ops.fused.cases import assert_matches

FIXED = [
    {"centres": 16, "scales": [{"radius": r, "neighbours": 8, "widths": [8]} for r in (0.1, 0.2)]},
    {"centres": 4, "scales": [{"radius": 0.4, "neighbours": 8, "widths": [16]}]},
]
NARROW = {"point_widths": [8, 16], "decoder": [16], "head": [8]}
T_NETS = {"transforms": True, "global_widths": [16], "transform_widths": [8], "transform_head": [8]}
SERIAL = {"widths": [8, 8], "depths": [1, 2], "head_size": 4, "patch": 32, "drop_path": 0}
TINY = {
    "pointnet": ("pointnet", NARROW | {"summary_widths": [8]}),
    "t-nets": ("pointnet", NARROW | T_NETS),
    "pointnet2": ("pointnet2", {"widths": [[8, 8], [16]], "decoder": [[16], [8, 8]], "head": [8]}),
    "fixed": ("pointnet2", {"levels": FIXED, "decoder": [[16], [8]], "input_skip": True}),
    "point_transformer": ("point_transformer", {"widths": [8, 16, 16], "share": 2}),
    "point_transformer_v3": ("point_transformer_v3", SERIAL),
}
each_model = pytest.mark.parametrize("form", TINY)


def build(name, classes=5, features=4, voxel=0.04, **options):
    torch.manual_seed(0)
    network = MODELS[name]["segmentation"].load()
    return network(classes=classes, features=features, voxel=voxel, **options)


def tiny(form, **changes):
    """Its weights are disturbed, so that no T-Net is the identity."""
    name, options = TINY[form]
    model = build(name, **options | changes)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model


def crops(*sizes):
    random = np.random.default_rng(0)
    return [{"xyz": random.random((n, 3)) / 2, "inputs": random.random((n, 4))} for n in sizes]


def pack(samples):
    return Clouds.pack(samples, ["inputs"])


def logits(model, clouds):
    output = model(clouds)
    return output.logits if isinstance(output, tuple) else output


def gradients(model, clouds):
    output = logits(model, clouds)
    nn.functional.cross_entropy(output, torch.arange(len(output)) % 5).backward()
    return {name: parameter.grad for name, parameter in model.named_parameters()}


@pytest.mark.parametrize(
    ("name", "features", "classes", "options", "count"),
    [
        ("pointnet", 9, 13, {}, 1_174_669),
        ("pointnet", 3, 50, {"transforms": True}, 3_558_907),
        ("pointnet2", 0, 21, {}, 969_013),
        ("pointnet2", 9, 13, {}, 968_269),
        ("point_transformer", 6, 13, {}, 7_767_729),
        ("point_transformer", 6, 13, {"depths": [1] * 5}, 4_854_145),
        ("point_transformer_v3", 6, 20, {}, 46_167_572),
    ],
)
def test_parameter_counts_follow_from_the_papers_layers(name, features, classes, options, count):
    resolved = MODELS[name]["segmentation"].resolve(options, "model", ())
    model = build(name, classes, features, **resolved)
    assert sum(each.numel() for each in model.parameters()) == count


@each_model
def test_a_prediction_ignores_its_batch_mates(form):
    model, samples = tiny(form), crops(100, 100, 5, 1, 2, 40)
    for _ in range(10):  # with new running statistics, a narrow layer can be all zeros
        model(pack(samples))
    model.eval()
    alone = torch.cat([logits(model, pack([sample])) for sample in samples])
    assert_close(logits(model, pack(samples)), alone, atol=1e-5, rtol=1e-5)
    assert alone.shape == (248, 5)
    assert len(alone.unique(dim=0)) > 200


@each_model
def test_a_fused_step_matches_the_reference_operators_in_float64(form, monkeypatch):
    def step(model):
        clouds = pack(crops(200, 7, 90, 1, 60))
        clouds = replace(clouds, features=clouds.features.to(model.head.logits.weight.dtype))
        found = gradients(model, clouds) | dict(model.named_buffers())
        return found | {"logits": logits(model.eval(), clouds)}

    fast, exact = step(tiny(form)), tiny(form).double()
    for part in exact.modules():
        if isinstance(part, nn.Linear):  # positions stay float32
            part.register_forward_pre_hook(lambda _, inputs: inputs[0].double())
    monkeypatch.setenv("POINTFLOW_OPS", "reference")
    assert_matches(fast, step(exact), 1e-4, floor=0.1)  # a norm cancels some biases


@each_model
def test_every_parameter_gets_a_gradient(form):
    found = gradients(tiny(form), pack(crops(200, 90, 60)))
    assert all(gradient.isfinite().all() for gradient in found.values())
    # A BatchNorm or a softmax cancels most biases.
    assert all(each.abs().max() > 1e-6 for name, each in found.items() if "bias" not in name)


@each_model
@pytest.mark.parametrize("sizes", [[1], [2], [5], [100], [1, 1], [100, 2, 1, 5]], ids=str)
@pytest.mark.parametrize("how", ["fused", "reference", "bfloat16"])
def test_tiny_and_ragged_clouds_train(form, sizes, how, monkeypatch):
    monkeypatch.setenv("POINTFLOW_OPS", "reference" if how == "reference" else "auto")
    model = tiny(form)
    with torch.autocast("cpu", enabled=how == "bfloat16"):
        found = gradients(model, pack(crops(*sizes)))
    assert all(each.isfinite().all() for each in [*found.values(), *model.buffers()])
    assert all(module.training for module in model.modules())


@each_model
def test_a_single_row_uses_the_running_statistics_and_keeps_them(form):
    model, point = tiny(form, dropout=0.0), pack(crops(1))
    model(pack(crops(100, 40)))
    before = copy.deepcopy(model.state_dict())
    assert_close(logits(model, point), logits(model.eval(), point))
    assert_close(model.state_dict(), before, atol=0, rtol=0)


def test_a_batch_of_one_cloud_still_updates_the_statistics_of_its_points():
    model = tiny("pointnet")
    model(pack(crops(50)))
    assert (model.points[1].num_batches_tracked, model.summary[1].num_batches_tracked) == (1, 0)


@pytest.mark.parametrize("form", ["pointnet2", "point_transformer", "point_transformer_v3"])
def test_a_scene_and_its_voxel_scale_together(form):
    clouds = pack(crops(200, 60))
    larger, expected = replace(clouds, xyz=clouds.xyz * 8), tiny(form)(clouds)
    assert_close(tiny(form, voxel=0.32)(larger), expected)
    assert not torch.allclose(tiny(form)(larger), expected, atol=0.01)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [(0.1, 256), (0.2, 64), (0.4, 16), (0.8, 4)]),
        ({"voxel": 0.4}, [(1, 256), (2, 64), (4, 16), (8, 4)]),
        (TINY["fixed"][1] | {"voxel": 0.4}, [(0.1, 16), (0.2, 16), (0.4, 4)]),
    ],
)
def test_the_radii_in_metres_and_the_centres_of_pointnet2(options, expected, monkeypatch):
    clouds, search, balls = pack(crops(1024)), ops.ball_query, []

    def noted(points, centres, radius, *others):
        balls.append((radius * (clouds.xyz[0, 0] / points[0, 0]).item(), len(centres)))
        return search(points, centres, radius, *others)

    monkeypatch.setattr(ops, "ball_query", noted)
    build("pointnet2", **options)(clouds)
    assert balls == [pytest.approx(ball) for ball in expected]


def test_all_blocks_of_a_resolution_share_one_search(monkeypatch):
    search, calls = ops.knn, []
    monkeypatch.setattr(ops, "knn", lambda *given: calls.append(given) or search(*given))
    tiny("point_transformer", depths=[2, 0, 2])(pack(crops(400)))
    assert [len(points) for points, _, queries, *_ in calls if queries is points] == [400, 25, 100]


@pytest.mark.parametrize(("power", "weights"), [(1, [4, 4, 1]), (2, [16, 16, 1])])
def test_interpolation_by_hand(power, weights):
    coarse = Level(
        torch.tensor([[0.0], [2], [5], [9], [1]]) * torch.eye(3)[0], torch.tensor([0, 4, 5])
    )
    fine = Level(torch.eye(3)[[0, 1]], torch.tensor([0, 1, 2]))
    found = coarse.interpolate(torch.eye(5), fine, power)
    assert found[0].tolist() == pytest.approx([each / sum(weights) for each in [*weights, 0, 0]])
    assert found[1].tolist() == [0, 0, 0, 0, 1]


@pytest.mark.parametrize("width", [0, 3])
def test_joining_equals_the_layers_on_tiled_rows(width):
    torch.manual_seed(0)
    layers, own, coarse = (
        JoiningMLP(width, 4, [6, 5]).eval(),
        torch.randn(7, width),
        torch.randn(2, 4),
    )
    tiled = torch.cat([own, coarse[[0, 0, 1, 1, 1, 1, 1]]], dim=1)
    spread = partial(to_points, offsets=torch.tensor([0, 2, 7]))
    assert_close(layers(own, coarse, spread), layers.rest(layers.first(tiled)))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("pointnet2", {"widths": [[8]]}, "`decoder` needs a list of widths for each of the 1"),
        ("pointnet2", {"levels": FIXED, "radius": 3}, "`levels` takes the place of `radius`"),
        ("point_transformer", {"decoder_depths": [1]}, "`decoder_depths` needs one entry"),
        ("point_transformer", {"widths": ["wide"]}, r"model\.widths\.0: should be"),
        (
            "point_transformer_v3",
            {"widths": [24, 32]},
            r"`widths` must be a multiple of `head_size`",
        ),
        ("point_transformer_v3", {"widths": [16, "wide"]}, r"model\.widths\.1: should be"),
        ("point_transformer_v3", {"decoder_depths": [1]}, "one entry fewer than `widths`"),
        ("point_transformer_v3", {"attention": "relativ"}, "Did you mean `relative`"),
        ("point_transformer_v3", {"attention": "absent:Mine"}, "Cannot import absent:Mine"),
        ("point_transformer_v3", {"attention": "torch.nn:Linear"}, r"with \(width, heads\)"),
        ("pointnet", {"decoder": []}, r"model\.decoder: should have at least 1"),
    ],
)
def test_settings_that_do_not_fit_are_explained(name, options, message):
    with pytest.raises(InputError, match=message):
        MODELS[name]["segmentation"].resolve(options, "model", ())


@pytest.mark.parametrize("name", ["pointnet", "point_transformer", "point_transformer_v3"])
def test_a_segmenter_with_no_input_is_refused(name):
    with pytest.raises(InputError, match="needs an input feature"):
        build(name, features=0)
