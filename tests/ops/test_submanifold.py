import pytest
import torch
from torch.nn.functional import conv3d
from torch.testing import assert_close

from pointflow import ops

SIDE = 6


def case(inputs, outputs, size=3, side=SIDE, shares=(0.35, 0, 0.1)):
    """Clouds that fill these shares of one cube. Halves multiply exactly in any dtype."""
    random = torch.Generator().manual_seed(0)
    drawn = torch.rand(len(shares), side, side, side, generator=random)
    places = (drawn < torch.tensor(shares).view(-1, 1, 1, 1)).nonzero()
    places = places[torch.randperm(len(places), generator=random)]
    places = places[places[:, 0].argsort(stable=True)]
    offsets = torch.searchsorted(places[:, 0].contiguous(), torch.arange(len(shares) + 1))
    shapes = (len(places), inputs), (size**3, inputs, outputs), (len(places), outputs)
    return places, offsets, *(torch.randint(-2, 3, each, generator=random) / 2 for each in shapes)


def with_gradients(convolve, features, weight, pull):
    leaves = [each.clone().requires_grad_() for each in (features, weight)]
    sums = convolve(*leaves)
    return [sums, *torch.autograd.grad(sums, leaves, pull.to(sums))]


@pytest.mark.parametrize(
    ("size", "inputs", "outputs", "dtype"),
    [
        (5, 6, 3, torch.float32),
        (3, 35, 70, torch.float32),
        (1, 1, 1, torch.float32),
        (3, 16, 16, torch.float16),
        (3, 4, 32, torch.bfloat16),
        (3, 2, 3, torch.float64),
    ],
)
def test_equals_a_dense_masked_convolution_with_its_gradients(
    backend, size, inputs, outputs, dtype
):
    if dtype == torch.bfloat16 and backend.kind == "interpreter":
        pytest.skip("the interpreter's `tl.dot` takes bfloat16's bits for integers")
    places, offsets, features, weight, pull = case(inputs, outputs, size)
    neighbours = ops.voxel_neighbours(places[:, 1:], size, offsets)

    def dense(features, weight):
        grid = features.new_zeros(3, SIDE, SIDE, SIDE, inputs).index_put(places.unbind(1), features)
        kernel = weight.permute(2, 1, 0).unflatten(2, [size] * 3)
        return conv3d(grid.movedim(4, 1), kernel, padding="same").movedim(1, 4)[places.unbind(1)]

    def sparse(features, weight):
        return ops.submanifold_conv(features, weight, neighbours)

    expected = [each.to(dtype) for each in with_gradients(dense, features, weight, pull)]
    assert_close(with_gradients(sparse, features.to(dtype), weight.to(dtype), pull), expected)


def test_neighbours_by_hand_never_cross_clouds_or_the_grids_edge(backend):
    cells = torch.tensor([[0, 1, 0], [0, 0, 65535], [1, 1, 1], [0, 1, 1]])
    found = ops.voxel_neighbours(cells, 3, torch.tensor([0, 3, 4])).view(3, 3, 3, 4)
    assert found[1, 1, 1].tolist() == [0, 1, 2, 3]
    assert (found[2, 1, 2, 0], found[0, 1, 0, 2]) == (2, 0)
    assert (found >= 0).sum() == 6


def test_many_tiles_match_the_reference(backend, monkeypatch):
    if backend.kind == "interpreter":
        monkeypatch.setattr("pointflow.ops.submanifold.cuda.PROGRAMS", 2)  # of three tiles
    places, offsets, *values = case(3, 5, size=backend.size(3, 1), side=backend.size(14, 7))

    def convolve(features, weight):
        neighbours = ops.voxel_neighbours(places[:, 1:], backend.size(3, 1), offsets)
        return ops.submanifold_conv(features, weight, neighbours)

    found = with_gradients(convolve, *values)
    monkeypatch.setenv("POINTFLOW_OPS", "reference")
    assert_close(found, with_gradients(convolve, *values))


def test_no_voxels_give_no_rows_and_a_gradient_of_zero(backend):
    neighbours = ops.voxel_neighbours(torch.empty(0, 3, dtype=torch.int64))
    values = torch.empty(0, 2), torch.ones(27, 2, 4), torch.empty(0, 4)
    sums, _, to_weight = with_gradients(
        lambda *both: ops.submanifold_conv(*both, neighbours), *values
    )
    assert sums.shape == (0, 4) and to_weight.equal(torch.zeros(27, 2, 4))


def test_any_number_of_threads_gives_the_same_bits(set_threads):
    places, offsets, *values = case(20, 20, side=10)
    neighbours, results = ops.voxel_neighbours(places[:, 1:], 3, offsets), []
    for threads in (1, 3):
        set_threads(threads)
        inexact = (each.sin() for each in values)
        results += [with_gradients(lambda *both: ops.submanifold_conv(*both, neighbours), *inexact)]
    assert_close(*results, rtol=0, atol=0)


def test_registrations_pass_opcheck_and_follow_autocast():
    places, offsets, features, weight, _ = case(2, 3)
    torch.library.opcheck(torch.ops.pointflow.voxel_neighbours.default, (places[:, 1:], 3, offsets))
    neighbours = ops.voxel_neighbours(places[:, 1:], 3, offsets)
    given = features.requires_grad_(), weight.requires_grad_(), neighbours
    torch.library.opcheck(torch.ops.pointflow.submanifold_convolve.default, given)
    with torch.autocast("cpu"):
        assert ops.submanifold_conv(*given).dtype == torch.bfloat16


def test_bad_arguments_are_refused():
    places, offsets, features, weight, _ = case(2, 3)
    cells = places[:, 1:]
    with pytest.raises(ValueError, match="cells must not repeat within a cloud"):
        ops.voxel_neighbours(cells)
    with pytest.raises(ValueError, match="cells must be from 0 to 65535, but span -1 to 4"):
        ops.voxel_neighbours(cells - 1, 3, offsets)
    with pytest.raises(ValueError, match="size must be odd"):
        ops.voxel_neighbours(cells, 2, offsets)
    neighbours = ops.voxel_neighbours(cells, 3, offsets)
    with pytest.raises(ValueError, match="do not fit together"):
        ops.submanifold_conv(features, weight[1:], neighbours)
    with pytest.raises(ValueError, match="neighbours must be from -1 to"):
        ops.submanifold_conv(features, weight, neighbours + 1)
