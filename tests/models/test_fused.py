"""Each layer that has a fused form, against its unfused form in float64."""

import copy
from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from pointflow.config.models import Abstraction
from pointflow.data.clouds import Clouds
from pointflow.models.layers import MLP, max_over_clouds
from pointflow.models.levels import Level
from pointflow.models.point_transformer import PointTransformer, TransitionDown, VectorAttention
from pointflow.models.pointnet2 import SetAbstraction
from pointflow.ops import fused
from pointflow.ops.fused import norms, passes
from tests.ops import conftest
from tests.ops.fused.cases import assert_matches, probe

backend, device, deterministic = conftest.backend, conftest.device, conftest.deterministic
set_threads = conftest.set_threads

INPUTS = 15
RAGGED = (19, 3, 1, 12)  # two are smaller than any k here
TOLERANCE = 5e-5


def abstraction(*widths):
    scales = [{"radius": 0.5, "neighbours": 6, "widths": list(widths)}]
    return SetAbstraction(INPUTS, Abstraction(centres=8, scales=scales))


def on_level(layer, features, level):
    return layer(features, level)[0]


def on_neighbours(layer, features, level):
    return layer(features, level.nearest(5, level))


def on_clouds(layer, features, level):
    return max_over_clouds(layer, features, level.offsets)


# How to build each layer, and how to call it.
LAYERS = {
    "attention": (lambda: VectorAttention(INPUTS, share=3), on_neighbours),
    "transition": (lambda: TransitionDown(INPUTS, 21, k=5, stride=2), on_level),
    "abstraction": (lambda: abstraction(9, 17, 22), on_level),
    "pooling": (lambda: MLP(INPUTS, [11, 35]), on_clouds),
}
each_layer = pytest.mark.parametrize("name", LAYERS)
each_mode = pytest.mark.parametrize("training", [True, False], ids=["train", "eval"])
on_cpu = pytest.mark.parametrize("backend", ["cpu"], indirect=True)


@pytest.fixture(autouse=True)
def fuse_the_reference_passes_too(monkeypatch):
    monkeypatch.setattr(norms, "has_kernels", lambda features: features.dtype != torch.float64)


@pytest.fixture(autouse=True)
def interpret_tall_tiles(backend, monkeypatch):
    """The interpreter's time goes by tiles. The tests of the passes keep the real height."""
    if backend.kind == "interpreter":
        monkeypatch.setattr("pointflow.ops.fused.cuda.tiles.HEIGHT", 256)


class Trial:
    """A layer and its input. Its BatchNorms are far from new, and some scale by zero or less."""

    def __init__(self, name, sizes=RAGGED, training=True):
        torch.manual_seed(0)
        build, self.call = LAYERS[name]
        self.layer = build().train(training)
        self.norms = [part for part in self.layer.modules() if isinstance(part, nn.BatchNorm1d)]
        for norm in self.norms:
            norm.weight.data.uniform_(0.5, 1.5)[1::3].neg_()
            norm.weight.data[3::7] = 0
            norm.bias.data.normal_(0.2, 0.3)
            norm.running_mean.normal_(0, 0.3)
            norm.running_var.uniform_(0.5, 1.5)
        self.xyz, self.offsets = torch.rand(sum(sizes), 3), torch.tensor([0, *sizes]).cumsum(0)
        self.features = torch.randn(sum(sizes), INPUTS, requires_grad=True)

    def run(self, device, dtype=torch.float32, context=None, steps=1):
        """The output, the gradients and the buffers, by name."""
        layer = copy.deepcopy(self.layer).to(device, dtype)
        if dtype == torch.float64:  # positions stay float32
            for part in layer.modules():
                if isinstance(part, nn.Linear):
                    part.register_forward_pre_hook(lambda _, inputs: inputs[0].double())
        features = self.features.detach().to(device, dtype)
        features.requires_grad_(self.features.requires_grad)
        level = Level(self.xyz.to(device), self.offsets, farthest_first=True)
        with context or nullcontext():
            outputs = [self.call(layer, features * (step + 1), level) for step in range(steps)]
        outputs[-1].backward(probe(outputs[-1]))
        last = [*layer.parameters()][-2]
        if self.call is not on_neighbours and last.grad is not None:
            # Where the last scale is zero all rows tie, and any of them gives it a subgradient.
            last.grad *= last.detach() != 0
        leaves = {"features": features, **dict(layer.named_parameters())}
        gradients = {key: leaf.grad for key, leaf in leaves.items() if leaf.grad is not None}
        return {"output": outputs[-1].detach(), **gradients, **dict(layer.named_buffers())}

    def exact(self, steps=1):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("POINTFLOW_OPS", "reference")
            patch.setattr(fused, "suits", lambda *_: False)
            return self.run("cpu", torch.float64, steps=steps)

    def check(self, device, tolerance=TOLERANCE, steps=1):
        # The floor is for the biases that a BatchNorm or a softmax cancels.
        assert_matches(self.run(device, steps=steps), self.exact(steps), tolerance, floor=0.5)


@each_layer
@each_mode
@pytest.mark.parametrize("sizes", [RAGGED, (16, 16)], ids=["ragged", "even"])
def test_outputs_gradients_and_statistics_match_float64(device, name, sizes, training):
    Trial(name, sizes, training).check(device)


@each_mode
@pytest.mark.parametrize("widths", [[7], [7, 9], [5, 6, 7, 9]], ids=len)
def test_pooling_matches_at_any_depth_on_clouds_of_several_pieces(
    device, monkeypatch, widths, training
):
    monkeypatch.setitem(LAYERS, "pooling", (lambda: MLP(INPUTS, widths), on_clouds))
    Trial("pooling", (130, 2), training).check(device)


def test_balls_are_short_and_the_layers_are_fused(device, monkeypatch):
    """Or else the other tests would prove less than they claim."""
    trial, used = Trial("abstraction"), set()
    level = Level(trial.xyz.to(device), trial.offsets)
    assert {0, 1, 2, 6} <= set(level.within(0.5, 6, level).counts.flatten().tolist())
    for name, function in [
        (name, getattr(fused, name)) for name in ("max_mlp", "vector_attention")
    ]:
        monkeypatch.setattr(fused, name, lambda *given, f=function: used.add(f) or f(*given))
    for name in LAYERS:
        used.clear()
        Trial(name, (4, 2)).run(device)
        assert used, name


@each_layer
def test_without_momentum_the_statistics_average_all_steps(device, name):
    trial = Trial(name, (9, 4))
    for norm in trial.norms:
        norm.momentum = None
    trial.check(device, steps=2)


@each_layer
def test_each_norm_follows_its_own_mode(device, name):
    trial = Trial(name)
    for norm in trial.norms[::2]:
        norm.eval()
    trial.check(device)


@each_layer
def test_features_with_a_large_mean_keep_their_digits(device, name):
    trial = Trial(name)
    trial.features.data += 100
    trial.check(device, tolerance=2e-3)


@each_layer
@pytest.mark.parametrize("frozen", [slice(0, None, 2), slice(1, None)], ids=["some", "most"])
def test_frozen_parameters_get_no_gradient_and_change_no_other(device, name, frozen):
    trial = Trial(name, (9, 4))
    for leaf in [trial.features, *list(trial.layer.parameters())[frozen]]:
        leaf.requires_grad_(False)
    trial.check(device)


@each_layer
@pytest.mark.parametrize("deterministic", [True], indirect=True)
def test_deterministic_mode_matches_float64(device, deterministic, name):
    Trial(name).check(device)


@each_layer
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_stays_near_float64(device, name, dtype):
    """Rounding moves a few ReLUs and maxima, so gradients are compared as a whole."""
    trial = Trial(name)
    found, expected = trial.run(device, context=torch.autocast(device.type, dtype)), trial.exact()
    assert found["output"].dtype == dtype
    steady = [key for key in expected if key == "output" or "running" in key]
    assert_matches(
        *({key: each[key] for key in steady} for each in (found, expected)),
        4 * torch.finfo(dtype).eps,
    )
    ours, exact = (
        torch.cat([each[key].flatten().cpu() for key in expected if key not in steady])
        for each in (found, expected)
    )
    assert (ours - exact).norm() < 3 * torch.finfo(dtype).eps ** 0.5 * exact.norm()


@each_layer
def test_a_layer_can_be_cast_to_bfloat16(device, name):
    trial = Trial(name)
    found, expected = trial.run(device, torch.bfloat16), trial.exact()
    assert {each.dtype for each in found.values()} == {torch.bfloat16, torch.int64}
    assert_matches({"output": found["output"]}, {"output": expected["output"]}, 0.05)


@each_layer
@each_mode
def test_a_nan_reaches_the_outputs_that_it_would_unfused(device, name, training):
    trial = Trial(name, (14, 9), training)
    trial.features.data[12, 2] = torch.nan  # not a centre, so never the first of its group
    expected = trial.exact()["output"].isnan()
    assert expected.any()
    assert torch.equal(trial.run(device)["output"].isnan().cpu(), expected)


@each_layer
def test_synchronised_norms_take_the_unfused_path(device, monkeypatch, name):
    trial = Trial(name, (9, 4))
    expected = trial.exact()
    trial.layer = nn.SyncBatchNorm.convert_sync_batchnorm(trial.layer)
    for function in ("max_mlp", "vector_attention"):
        monkeypatch.delattr(fused, function)
    assert_matches(trial.run(device), expected, TOLERANCE, floor=0.5)


@on_cpu
@each_layer
@pytest.mark.parametrize("threads", [2, 5])
def test_any_number_of_threads_gives_the_same_result(device, set_threads, name, threads):
    trial = Trial(name, (2000, 3, 900))
    set_threads(1)
    expected = trial.run(device)
    set_threads(threads)
    assert_matches(trial.run(device), expected, 1e-3, floor=0.5)


@on_cpu
@each_layer
@pytest.mark.parametrize("fault", ["epsilon", "momentum", "counts"])
def test_the_tolerance_catches_a_planted_error(device, monkeypatch, name, fault):
    trial = Trial(name)
    expected = trial.exact()
    if fault == "epsilon":
        trial.norms[0].eps += 2e-4
    elif fault == "momentum":
        trial.norms[-1].momentum *= 1.01
    else:
        summarise = passes.summarise

        def miscounted(rows, pooled):
            counts = rows.counts.clone()
            counts[0, 0] += 0.1
            return summarise(rows._replace(counts=counts), pooled)

        monkeypatch.setattr(passes, "summarise", miscounted)
    with pytest.raises(AssertionError, match="is off by"):
        assert_matches(trial.run(device), expected, TOLERANCE, floor=0.5)


@pytest.mark.parametrize("backend", ["cpu", "gpu"], indirect=True)
@pytest.mark.filterwarnings("ignore:The .grad attribute")  # from the compiler's own look at inputs
def test_a_compiled_model_gives_the_same_result(device, monkeypatch):
    monkeypatch.setattr(norms, "has_kernels", passes.has_kernels)
    torch.manual_seed(0)
    torch.compiler.reset()
    model = PointTransformer(3, widths=[8, 16], depths=[0, 1], head=[]).to(device)
    twin = copy.deepcopy(model)
    clouds = Clouds.pack([{"xyz": torch.rand(size, 3).numpy()} for size in (40, 24)]).to(device)
    results = []
    for module, call in ((model, model), (twin, torch.compile(twin, backend="aot_eager"))):
        logits = call(clouds)
        logits.square().sum().backward()
        results.append([logits, *module.buffers(), *(each.grad for each in module.parameters())])
    assert_close(*results, rtol=1e-4, atol=1e-5)
