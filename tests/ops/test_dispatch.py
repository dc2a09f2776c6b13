import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from pointflow import ops
from pointflow.errors import InputError
from pointflow.ops import dispatch
from tests.ops.backends import HAS_TRITON
from tests.ops.cases import cloud, pack

POINTS, OFFSETS = pack([cloud("uniform", 30), cloud("uniform", 2)])
INDICES = torch.tensor([[0, 3, -1], [3, 3, 31]])
WEIGHTS = cloud("uniform", 2).requires_grad_()


def pipeline(points, offsets):
    """Every operator, as a model uses them."""
    kept = ops.farthest_point_sample(points, 2, offsets)
    centres, centre_offsets = points[kept], torch.arange(offsets.shape[0]) * 2
    balls = ops.ball_query(points, centres, 0.5, 4, offsets, centre_offsets)
    pooled = ops.group(points, balls).sum(dim=1)
    return ops.interpolate(pooled, *ops.knn(centres, 3, points, centre_offsets, offsets))


@pytest.mark.parametrize(
    ("setting", "device", "module"),
    [("auto", "cpu", "cpu"), ("auto", "mps", "reference"), ("reference", "cpu", "reference")],
)
def test_the_device_and_the_environment_pick_the_backend(monkeypatch, setting, device, module):
    monkeypatch.setenv("POINTFLOW_OPS", setting)
    found = dispatch.backend("pointflow.ops.knn", torch.device(device))
    assert found.__name__ == f"pointflow.ops.knn.{module}"


@pytest.mark.parametrize(
    "package",
    [
        "knn",
        "ball_query",
        "fps",
        "group",
        "interpolate",
        "window_attention",
        "boxes",
        "deformable_attention",
    ],
)
@pytest.mark.parametrize("installed", [True, False])
def test_a_gpu_gets_triton_kernels_if_triton_is_installed(monkeypatch, package, installed):
    if installed and not HAS_TRITON:
        pytest.skip("needs Triton")
    monkeypatch.setenv("POINTFLOW_OPS", "auto")
    monkeypatch.setattr(dispatch, "_load", dispatch._load.__wrapped__)
    if not installed:
        monkeypatch.setitem(sys.modules, "triton", None)
    found = dispatch.backend(f"pointflow.ops.{package}", torch.device("cuda"))
    assert found.__name__ == f"pointflow.ops.{package}.{'cuda' if installed else 'reference'}"


def test_an_unknown_backend_is_an_error(monkeypatch):
    monkeypatch.setenv("POINTFLOW_OPS", "fast")
    with pytest.raises(InputError, match="POINTFLOW_OPS is 'fast'"):
        ops.knn(POINTS, 1)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("knn", (POINTS, 3, None, OFFSETS, None, torch.inf)),
        ("knn", (POINTS.clone().requires_grad_(), 3, POINTS[:5], None, None, 0.5)),
        ("ball_query", (POINTS, POINTS, 0.5, 3, OFFSETS, OFFSETS)),
        ("farthest_point_sample", (POINTS, [4, 3], OFFSETS)),
        ("gather", (POINTS.clone().requires_grad_(), INDICES)),
        ("scatter", (torch.ones(2, 3, 5, requires_grad=True), INDICES, 32)),
        ("weighted_gather", (POINTS.clone().requires_grad_(), INDICES, WEIGHTS)),
        ("weighted_scatter", (torch.ones(2, 5, requires_grad=True), INDICES, WEIGHTS, 32)),
    ],
)
def test_registrations_pass_opcheck(device, name, arguments):
    def move(value):
        if not torch.is_tensor(value) or value is OFFSETS:
            return value
        return value.detach().to(device).requires_grad_(value.requires_grad)

    arguments = tuple(map(move, arguments))
    torch.library.opcheck(getattr(torch.ops.pointflow, name).default, arguments)


@pytest.mark.parametrize("dynamic", [False, True])
def test_operators_compile_into_one_graph(device, dynamic):
    torch.compiler.reset()
    compiled = torch.compile(pipeline, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    points = POINTS.to(device, copy=True).requires_grad_()
    found, expected = compiled(points, OFFSETS), pipeline(points, OFFSETS)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(out.square().sum(), points) for out in (found, expected)))


def test_geometry_stays_float32_under_autocast(device):
    points, rounded = POINTS.to(device), POINTS.to(device, torch.bfloat16)
    with torch.autocast(device.type, torch.bfloat16):
        found = ops.knn(points, 4), ops.knn(rounded, 4), pipeline(points, OFFSETS)
    expected = ops.knn(points, 4), ops.knn(rounded.float(), 4), pipeline(points, OFFSETS)
    assert_close(found, expected, rtol=0, atol=0)


def test_distances_have_no_gradient(device):
    assert not ops.knn(POINTS.to(device, copy=True).requires_grad_(), 2)[1].requires_grad


def test_strided_points_give_the_same_results(device):
    strided = torch.cat([POINTS, POINTS], dim=1).to(device)[:, :3]
    assert torch.equal(pipeline(strided, OFFSETS), pipeline(POINTS.to(device), OFFSETS))


@pytest.mark.parametrize("backend", ["gpu", "gpu-tree"], indirect=True)
def test_nothing_waits_for_the_gpu(device, never_waiting):
    points = POINTS.to(device).requires_grad_()
    never_waiting(lambda: pipeline(points, OFFSETS).sum().backward())


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_tensors_need_not_be_on_the_current_gpu():
    assert_close(pipeline(POINTS.to("cuda:1"), OFFSETS).cpu(), pipeline(POINTS, OFFSETS))


def test_importing_loads_no_compiler():
    compilers = {"numba", "triton", "torch._dynamo"}
    script = f"import sys, pointflow.ops; assert not {compilers} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
