import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from pointflow import ops
from pointflow.ops import dispatch
from tests.ops.cases import cloud, pack

POINTS, OFFSETS = pack([cloud("uniform", 30), cloud("uniform", 2)])
INDICES = torch.tensor([[0, 3, -1], [3, 3, 31]])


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


def test_an_unknown_backend_is_an_error(monkeypatch):
    monkeypatch.setenv("POINTFLOW_OPS", "fast")
    with pytest.raises(ValueError, match="POINTFLOW_OPS is 'fast'"):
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
    ],
)
def test_registrations_pass_opcheck(backend, name, arguments):
    torch.library.opcheck(getattr(torch.ops.pointflow, name).default, arguments)


@pytest.mark.parametrize("dynamic", [False, True])
def test_operators_compile_into_one_graph(backend, dynamic):
    compiled = torch.compile(pipeline, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    points = POINTS.clone().requires_grad_()
    found, expected = compiled(points, OFFSETS), pipeline(points, OFFSETS)
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(out.square().sum(), points) for out in (found, expected)))


def test_geometry_stays_float32_under_autocast(backend):
    rounded = POINTS.bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        found = ops.knn(POINTS, 4), ops.knn(rounded, 4), pipeline(POINTS, OFFSETS)
    expected = ops.knn(POINTS, 4), ops.knn(rounded.float(), 4), pipeline(POINTS, OFFSETS)
    assert_close(found, expected, rtol=0, atol=0)


def test_distances_have_no_gradient(backend):
    assert not ops.knn(POINTS.clone().requires_grad_(), 2)[1].requires_grad


def test_strided_points_give_the_same_results(backend):
    strided = torch.cat([POINTS, POINTS], dim=1)[:, :3]
    assert torch.equal(pipeline(strided, OFFSETS), pipeline(POINTS, OFFSETS))


def test_importing_loads_no_compiler():
    script = "import sys, pointflow.ops; assert not {'numba', 'torch._dynamo'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
