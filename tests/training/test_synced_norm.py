"""Two workers with unequal shares of the rows, against one with them all."""

import copy
from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import pytest
import torch
import torch.distributed as dist
from timm.layers import BatchNormAct2d
from torch import nn
from torch.testing import assert_close

from pointflow.config.training import NormMomentum, TrainSettings
from pointflow.errors import InputError
from pointflow.models.levels import Level
from pointflow.models.stratified.embeddings import EMBEDDINGS
from pointflow.ops import fused
from pointflow.tasks.task import Term
from pointflow.training.optimisers import apply_schedules
from pointflow.training.stepping import Stepper
from pointflow.training.synced_norm import synchronise_norms
from pointflow.training.team import Team
from tests.models import test_classifiers, test_stratified
from tests.models.test_segmenters import TINY, crops, logits, pack, tiny
from tests.ops.fused.cases import assert_matches
from tests.projects import TINY_MODELS

CPU = torch.device("cpu")
# The input's shape, the first worker's rows, the input's mean and its dtype.
LAYERS = {
    "unequal": ((40, 3), 33, 0, torch.float32),
    "one row": ((9, 3), 1, 0, torch.float32),
    "no row": ((9, 3), 0, 0, torch.float32),
    "large mean": ((400, 3), 150, 1e4, torch.float32),
    "images": ((5, 3, 4, 2), 2, 0, torch.float32),
    "timm": ((5, 3, 4, 2), 2, 0, torch.float32),
    "bfloat16": ((40, 3), 33, 0, torch.bfloat16),
}
MODELS = {
    **{f"{form} segmenter": partial(tiny, form) for form in TINY},
    **{
        f"stratified, {name}": partial(test_stratified.build, embedding=name) for name in EMBEDDINGS
    },
    "stratified, scannet": partial(test_stratified.build, form="scannet", depths=[0, 2, 1]),
    **{
        f"{name} classifier": partial(test_classifiers.build, features=4, **options)
        for name, options in TINY_MODELS.items()
    },
}


def run_layer(team, case):
    """One worker's part, or with no team torch's own norm on all rows in float64."""
    shape, first, mean, dtype = LAYERS[case]
    torch.manual_seed(0)
    inputs, probe = (torch.randn(shape) + mean).to(dtype), torch.randn(shape).to(dtype)
    norm = {"images": nn.BatchNorm2d, "timm": BatchNormAct2d}.get(case, nn.BatchNorm1d)(3)
    norm.weight.data, norm.bias.data = torch.randn(2, 3)
    if team is None:
        norm, inputs, probe = norm.double(), inputs.double(), probe.double()
    else:
        synchronise_norms(norm)
        inputs, probe = (each.tensor_split([first])[team.rank].clone() for each in (inputs, probe))
    outputs = norm(inputs.requires_grad_())
    outputs.backward(probe)
    assert outputs.dtype == inputs.dtype
    rows = {"outputs": outputs.detach(), "inputs": inputs.grad}
    return rows, {"weight": norm.weight.grad, "bias": norm.bias.grad}, dict(norm.named_buffers())


def loss(model, clouds):
    scores = logits(model, clouds)
    rows = clouds.offsets[:-1] if len(scores) == len(clouds) else slice(None)
    labels = (5 * clouds.features[rows, 0]).long()
    return {
        "labels": Term(nn.functional.cross_entropy(scores, labels, reduction="sum"), len(labels))
    }


def run_step(team, name, sync_norm=True, dtype=torch.float32):
    """The second worker has a single point."""
    train = TrainSettings(sync_norm=sync_norm, norm_momentum=NormMomentum(start=0.5))
    task = SimpleNamespace(experiment=SimpleNamespace(train=train), loss=loss)
    samples, model = crops(200, 90, 7, 60, 1), MODELS[name]().to(dtype)
    stepper = Stepper(task, model, team)
    apply_schedules(model, stepper.optimiser, train, step=0, steps_per_epoch=1)
    own = pack(samples if team.size == 1 else (samples[:-1], samples[-1:])[team.rank])
    stepper.step([(replace(own, features=own.features.to(dtype)), 0)])
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    return gradients | dict(model.named_buffers())


def run_fused_in_float64(team, name):
    """The fused layers' own algebra, on their reference passes."""
    relative = Level._relative
    with (
        patch.object(fused, "suits", return_value=True),
        patch.object(Level, "_relative", lambda *arguments: relative(*arguments).double()),
    ):
        return run_step(team, name, dtype=torch.float64)


def fused_calls(team, name):
    with (
        patch.object(fused, "max_mlp", wraps=fused.max_mlp) as pooling,
        patch.object(fused, "vector_attention", wraps=fused.vector_attention) as attention,
    ):
        run_step(team, name)
    return pooling.call_count, attention.call_count


@pytest.mark.parametrize("case", LAYERS)
def test_a_synchronised_layer_matches_batch_norm_in_float64(on_two_workers, case):
    rows, gradients, statistics = zip(*on_two_workers(run_layer, case), strict=True)
    joined = {key: torch.cat([each[key] for each in rows]) for key in rows[0]}
    summed = {key: sum(each[key] for each in gradients) for key in gradients[0]}
    exact_rows, exact_gradients, exact_statistics = run_layer(None, case)
    assert_matches(joined, exact_rows, 1e-2 if case == "bfloat16" else 1e-5)
    assert_matches(summed | statistics[0], exact_gradients | exact_statistics, 1e-5)
    assert_close(*statistics, atol=0, rtol=0)


@pytest.mark.parametrize("name", MODELS)
def test_two_workers_have_the_gradients_and_statistics_of_one(on_two_workers, name):
    expected = run_step(Team(device=CPU), name)
    for found in on_two_workers(run_step, name):
        assert_matches(found, expected, 3e-3, floor=0.1)  # rounding may flip a ReLU


@pytest.mark.parametrize("name", ["pointnet2 segmenter", "point_transformer segmenter"])
def test_in_float64_fused_layers_agree_closely(on_two_workers, name):
    expected = run_fused_in_float64(Team(device=CPU), name)
    for found in on_two_workers(run_fused_in_float64, name):
        assert_matches(found, expected, 1e-7, floor=0.1)


def test_without_the_setting_they_do_not(on_two_workers):
    expected = run_step(Team(device=CPU), "pointnet segmenter")
    found, _ = on_two_workers(run_step, "pointnet segmenter", False)
    with pytest.raises(AssertionError, match="is off by"):
        assert_matches(found, expected, 3e-3, floor=0.1)


@pytest.mark.parametrize("name", ["pointnet classifier", "point_transformer segmenter"])
def test_layers_stay_fused_on_every_worker(on_two_workers, name):
    expected = fused_calls(Team(device=CPU), name)
    assert any(expected) and on_two_workers(fused_calls, name) == [expected, expected]


def test_evaluation_needs_no_other_worker_and_the_weights_are_interchangeable():
    plain, clouds = tiny("point_transformer"), pack(crops(100, 40))
    plain(clouds)
    synced = copy.deepcopy(plain)
    synchronise_norms(synced)
    assert_close(synced.state_dict(), plain.state_dict())
    assert not dist.is_initialized()
    assert_close(synced.eval()(clouds), plain.eval()(clouds))


@pytest.mark.parametrize("missing", ["affine", "track_running_stats"])
def test_a_norm_that_cannot_be_synchronised_is_named(missing):
    with pytest.raises(InputError, match=r"train\.sync_norm: the BatchNorm `1` needs"):
        synchronise_norms(nn.Sequential(nn.ReLU(), nn.BatchNorm1d(2, **{missing: False})))
