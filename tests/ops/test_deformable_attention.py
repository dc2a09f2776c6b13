from math import inf, nan

import pytest
import torch
from hypothesis import strategies as st
from torch.testing import assert_close

from pointflow import ops
from pointflow.ops import dispatch

SHAPES = [(5, 7), (3, 1), (1, 2)]


def case(shapes=SHAPES, batch=2, queries=5, heads=3, size=8, points=2):
    """Some samples are off their maps. None is on a pixel's centre, where the gradient jumps."""
    random = torch.Generator().manual_seed(0)
    area, layout = sum(h * w for h, w in shapes), (batch, queries, heads, len(shapes), points)
    sides = torch.tensor(shapes).flip(1)[:, None]
    pixels = (torch.rand(*layout, 2, generator=random) * (sides + 3)).floor() - 2
    locations = (pixels + 0.51 + 0.98 * torch.rand(*layout, 2, generator=random)) / sides
    values = torch.randn(batch, area, heads, size, generator=random)
    return values, shapes, locations, torch.randn(layout, generator=random)


def by_definition(values, shapes, locations, weights):
    """Weighs every pixel by a tent function of its distance, in float64."""
    tents = []
    for level, (height, width) in enumerate(shapes):
        x, y = locations[:, :, :, level, :, None].double().unbind(-1)
        across = (1 - (x * width - 0.5 - torch.arange(width)).abs()).clamp(min=0)
        down = (1 - (y * height - 0.5 - torch.arange(height)).abs()).clamp(min=0)
        shares = weights[:, :, :, level].double()
        tents.append(torch.einsum("bqmk,bqmky,bqmkx->bqmyx", shares, down, across).flatten(3))
    sums = torch.einsum("bqms,bsmd->bqmd", torch.cat(tents, dim=3), values.double())
    return sums.flatten(2).to(values.dtype)


def with_gradients(attend, values, shapes, locations, weights):
    leaves = [each.detach().requires_grad_() for each in (values, locations, weights)]
    sums = attend(leaves[0], shapes, *leaves[1:])
    pull = torch.arange(sums.numel(), device=sums.device).view_as(sums) % 7 - 3
    return sums, *torch.autograd.grad(sums, leaves, pull.to(sums.dtype))


def check_against_definition(inputs, tolerance=1e-5):
    found = with_gradients(ops.deformable_attention, *inputs)
    for ours, exact in zip(found, with_gradients(by_definition, *inputs), strict=True):
        assert_close(ours, exact, rtol=0, atol=tolerance * max(1, exact.abs().max().item()))


def test_a_case_by_hand(backend):
    # The maps are [[1, 2, 3], [4, 5, 6]] and [[10]].
    values = torch.tensor([1.0, 2, 3, 4, 5, 6, 10]).view(1, 7, 1, 1)
    locations = torch.tensor([[1 / 3, 0.5], [0.75, 0]]).view(1, 1, 1, 2, 1, 2)
    inputs = values, [(2, 3), (1, 1)], locations, torch.tensor([2.0, 4]).view(1, 1, 1, 2, 1)
    found = with_gradients(lambda *given: -ops.deformable_attention(*given) / 3, *inputs)
    assert found[0].item() * -3 == pytest.approx(2 * 3 + 4 * 3.75)
    assert found[1].flatten().tolist() == pytest.approx([0.5, 0.5, 0, 0.5, 0.5, 0, 1.5])
    assert found[2].flatten().tolist() == pytest.approx([2 * 3, 2 * 3 * 2, 4 * -5, 4 * 7.5])
    assert found[3].flatten().tolist() == pytest.approx([3, 3.75])


def test_any_sizes_follow_the_definition(backend):
    sides = st.integers(1, 9)
    shapes = st.lists(st.tuples(sides, sides), min_size=1, max_size=backend.size(5, 2))
    queries, sizes = st.sampled_from(backend.size([1, 7, 60], [1, 7])), [32, 1, 5, 16, 33, 80]
    points = st.integers(1, backend.size(9, 2))
    few = st.integers(1, 3)

    @backend.for_all(shapes, few, queries, few, st.sampled_from(sizes), points)
    def _(shapes, batch, queries, heads, size, points):
        check_against_definition(case(shapes, batch, queries, heads, size, points))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_each_dtype_follows_the_definition(backend, deterministic, dtype):
    values, *rest = case(queries=3, points=1, size=20)
    check_against_definition((values.to(dtype), *rest), 1e-5 if dtype == torch.float32 else 1e-2)


def test_it_matches_transformers():
    peer = pytest.importorskip("transformers.models.deformable_detr.modeling_deformable_detr")

    def theirs(values, shapes, locations, weights):
        attend = peer.MultiScaleDeformableAttention()
        return attend(values, torch.tensor(shapes), shapes, None, locations, weights, 64)

    inputs = case([(12, 17), (6, 9), (3, 5), (2, 3)], queries=200, heads=8, size=32, points=4)
    found = with_gradients(ops.deformable_attention, *inputs)
    assert_close(found, with_gradients(theirs, *inputs), rtol=1e-4, atol=1e-3)


def test_gradcheck_passes(backend):
    """The operator is linear in each input near these, so large steps suit float32."""
    values, shapes, locations, weights = case([(2, 3)], batch=1, queries=2, heads=2, size=2)
    leaves = [each.requires_grad_() for each in (values, locations, weights)]
    with pytest.warns(UserWarning, match="double precision"):
        assert torch.autograd.gradcheck(
            lambda values, *rest: ops.deformable_attention(values, shapes, *rest),
            leaves,
            eps=2e-3,
            atol=2e-3,
            nondet_tol=1e-5,
            fast_mode=backend.kind == "interpreter",
        )


def test_float64_keeps_its_digits():
    inputs = [each.double() if torch.is_tensor(each) else each for each in case()]
    check_against_definition(inputs, 1e-13)


@pytest.mark.parametrize("bad", [nan, inf, -inf, 3e38, -3e38, 2.0**31, -7])
def test_a_wild_location_samples_nothing(backend, bad):
    values, shapes, locations, weights = case(SHAPES[:2], points=1)
    wild, tame = locations.clone(), locations.clone()
    wild.view(-1)[::3], tame.view(-1)[::3] = bad, 5
    found = with_gradients(ops.deformable_attention, values, shapes, wild, weights)
    expected = with_gradients(by_definition, values, shapes, tame, weights)
    assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("empty", ["batch", "queries", "heads", "size", "points"])
def test_an_empty_dimension_gives_zeros(empty):
    inputs = case(**{empty: 0})
    assert_close(*(with_gradients(f, *inputs) for f in (ops.deformable_attention, by_definition)))


@pytest.mark.parametrize("shapes", [SHAPES, [(90, 80)]], ids=["dense", "sparse"])
def test_threads_strides_and_batch_mates_change_no_bit(set_threads, shapes):
    values, _, locations, weights = inputs = case(shapes, queries=1500, size=7, points=5)
    set_threads(1)
    expected = with_gradients(ops.deformable_attention, *inputs)
    for threads in (2, 7):
        set_threads(threads)
        strided = [each.mT.contiguous().mT if torch.is_tensor(each) else each for each in inputs]
        assert_close(with_gradients(ops.deformable_attention, *strided), expected, rtol=0, atol=0)
    alone = ops.deformable_attention(values[1:], shapes, locations[1:], weights[1:])
    assert torch.equal(alone, expected[0][1:])


def test_locations_stay_float32_under_autocast(device):
    """In bfloat16, this location would be more than a pixel off."""
    values = torch.zeros(1, 2000, 1, 1, dtype=torch.bfloat16, device=device)
    values[0, 1503] = 1
    location = torch.tensor([1503.5 / 2000, 0.5], device=device).view(1, 1, 1, 1, 1, 2)
    with torch.autocast(device.type, torch.bfloat16):
        found = ops.deformable_attention(values, [(1, 2000)], location, values.new_ones([1] * 5))
    assert found.dtype == torch.bfloat16
    assert found.item() == pytest.approx(1, abs=0.01)


def test_registrations_pass_opcheck():
    values, shapes, locations, weights = case()
    given, sides = (values, locations, weights), [side for shape in shapes for side in shape]
    backward = torch.ops.pointflow.deformable_attention_backward.default
    torch.library.opcheck(backward, (torch.ones(2, 5, 24), *given, sides))
    leaves = [each.requires_grad_() for each in given]
    torch.library.opcheck(torch.ops.pointflow.deformable_attention.default, (*leaves, sides))


@pytest.mark.parametrize("choice", ["auto", "reference"])
def test_one_compiled_graph_serves_any_image_size(choice):
    def attend(image, _, locations, weights):
        return ops.deformable_attention(image.flatten(1, 2), [image.shape[1:3]], locations, weights)

    torch.compiler.reset()
    compiled = torch.compile(attend, backend="aot_eager", fullgraph=True, dynamic=True)
    for shape, stance in [((4, 7), "default"), ((9, 6), "fail_on_recompile")]:
        values, *rest = case([shape])
        inputs = values.unflatten(1, shape).clone(), *rest
        with dispatch.choosing(choice), torch.compiler.set_stance(stance):
            assert_close(with_gradients(compiled, *inputs), with_gradients(attend, *inputs))


@pytest.mark.parametrize("backend", ["gpu"], indirect=True)
def test_nothing_waits_for_the_gpu(device, never_waiting):
    inputs = [each.to(device) if torch.is_tensor(each) else each for each in case()]
    never_waiting(lambda: with_gradients(ops.deformable_attention, *inputs))


@pytest.mark.parametrize(
    ("position", "change", "message"),
    [
        (0, lambda values: values[:, 1:], "values has 39 pixels, but maps .* have 40"),
        (0, lambda values: values.flatten(2), r"values must be .* \(B, S, M, D\)"),
        (0, lambda values: values.long(), "must be floating point"),
        (0, lambda values: values.to("meta"), "on one device"),
        (1, torch.tensor, "shapes must be a list .* not Tensor"),
        (1, lambda shapes: [], "shapes must be a list"),
        (1, lambda shapes: shapes[0], r"must be a \(height, width\)"),
        (1, lambda shapes: [(-5, -7), *shapes[1:]], "height must be at least 1"),
        (1, lambda shapes: [(5, 7.0), *shapes[1:]], "width must be an integer"),
        (2, lambda locations: locations[:1], r"locations must have shape \(2, 5, 3, 3, 2, 2\)"),
        (3, lambda weights: weights[..., :1], r"weights must have shape \(2, 5, 3, 3, 2\)"),
    ],
)
def test_bad_arguments_are_refused(position, change, message):
    inputs = list(case())
    inputs[position] = change(inputs[position])
    with pytest.raises(ValueError, match=message):
        ops.deformable_attention(*inputs)


def test_too_many_pixels_are_refused():
    _, _, locations, weights = case([(1, 1)])
    values = torch.zeros(1).expand(2, 5000 * 4000, 3, 8)
    with pytest.raises(ValueError, match="the limit is 16777216"):
        ops.deformable_attention(values, [(5000, 4000)], locations, weights)
