import numpy as np
import pytest
import torch
from torch.testing import assert_close

from pointflow import ops
from pointflow.ops import dispatch

SIZE = 0.25


def scene(sizes, seed=0):
    """Clouds that overlap, on a lattice that float32 holds exactly: many lie on a window's edge."""
    random = torch.Generator().manual_seed(seed)
    clouds = [torch.randint(0, 44, (size, 3), generator=random) + size % 7 for size in sizes]
    points = torch.cat(clouds) / torch.tensor([64, 64, 128])
    sparse = torch.randperm(len(points), generator=random)[: len(points) // 3]
    return points, torch.tensor([0, *sizes]).cumsum(0), sparse


def leaves(count, heads, size, length, dtype=torch.float32):
    random = torch.Generator().manual_seed(1)
    qkv = torch.randn(count, 3, heads, size, generator=random).to(dtype)
    tables = torch.randn(3, 3, length, heads, size, generator=random) / 4
    return qkv.requires_grad_(), tables.requires_grad_()


def allowed(points, offsets, size, shifted, sparse):
    """(N, N): whether the column is a key of the row."""
    mask = np.zeros((len(points),) * 2, bool)
    is_sparse = np.isin(np.arange(len(points)), [] if sparse is None else sparse.numpy())
    for start, stop in zip(offsets[:-1].tolist(), offsets[1:].tolist(), strict=True):
        xyz = points[start:stop].double().numpy()
        xyz = xyz - xyz.min(axis=0, initial=np.inf)
        small, large = ((xyz + shifted * side / 2) // side for side in (size, 2 * size))
        near, far = ((cells[:, None] == cells).all(axis=2) for cells in (small, large))
        mask[start:stop, start:stop] = near | (far & is_sparse[start:stop])
    return torch.from_numpy(mask)


def dense_attention(qkv, mask, tables, points, step, slack):
    """Every query against every key, in float64, with each pair's encodings written out."""
    (q, k, v), length = qkv.double().unbind(1), tables.shape[2]
    q = q / q.shape[2] ** 0.5
    offset = points.double()[:, None] - points.double()
    rows = ((offset - slack) / step + length // 2).floor().clamp(0, length - 1).long()
    e_q, e_k, e_v = (sum(each[a][rows[..., a]] for a in range(3)) for each in tables.double())
    logits = (q[:, None] * k + q[:, None] * e_q + k * e_k).sum(dim=3)
    weights = logits.masked_fill(~mask[..., None], -torch.inf).softmax(dim=1)
    return (weights[..., None] * (v + e_v)).sum(dim=1)


def with_gradients(output, inputs):
    pull = torch.randint(-2, 3, output.shape, generator=torch.Generator().manual_seed(2))
    return [output, *torch.autograd.grad(output, inputs, pull.to(output))]


def compare(sizes, shifted=True, heads=2, size=16, length=16, side=SIZE, **options):
    points, offsets, sparse = scene(sizes)
    sparse, dtype = sparse if options.get("sparse", True) else None, options.get("dtype")
    qkv, tables = leaves(len(points), heads, size, length, dtype or torch.float32)
    step, slack = options.get("step", SIZE / 4), 1e-4
    windows = ops.find_windows(points, side, offsets, shifted, sparse)
    found = ops.window_attention(qkv, windows, ops.RelativeEncoding(tables, points, step, slack))
    mask = allowed(points, offsets, side, shifted, sparse)
    expected = dense_attention(qkv, mask, tables, points, step, slack)
    assert found.dtype == qkv.dtype
    tolerance = 2 * torch.finfo(dtype).eps if dtype else 1e-5
    for ours, exact in zip(
        *(with_gradients(x, [qkv, tables]) for x in (found, expected)), strict=True
    ):
        assert_close(
            ours.double(), exact.double(), rtol=0, atol=tolerance * exact.abs().max().item()
        )


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("sparse", [False, True])
def test_it_equals_dense_masked_attention(backend, shifted, sparse):
    heads = backend.size(3, 1 + (shifted and sparse))
    compare([backend.size(150, 22), 0, 1, 5], shifted, heads, sparse=sparse)


@pytest.mark.parametrize("size", [1, 5, 40])
def test_heads_may_have_any_size(backend, size):
    compare([backend.size(60, 14)], heads=backend.size(2, 1), size=size, length=7)


def test_tables_may_be_long(backend):
    compare([backend.size(60, 14)], heads=1, length=200, step=1 / 256)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_loses_only_its_rounding(backend, dtype):
    compare([backend.size(100, 14)], heads=1, dtype=dtype)


def test_a_query_may_have_any_number_of_keys(backend):
    """With zero logits, one window's result is the mean of its values."""
    count = backend.size(1500 if backend.name == "reference" else 5000, 17)
    qkv = torch.zeros(count, 3, 1, 1)
    qkv[:, 2, 0, 0] = torch.arange(count)
    windows = ops.find_windows(scene([count])[0], 100.0)
    found, gradient = with_gradients(ops.window_attention(qkv.requires_grad_(), windows), qkv)
    assert_close(found, torch.full_like(found, (count - 1) / 2), rtol=1e-4, atol=0)
    assert_close(gradient[:, 2], gradient[:1, 2].expand(count, 1, 1))


def test_two_points_by_hand(backend):
    points = torch.tensor([[0.0, 0, 0], [1, 0, 0]])
    qkv = torch.tensor([[1.0, 0, 10], [0, 1, 20]])[..., None, None]
    tables = torch.zeros(3, 3, 3, 1, 1)
    # Row 0 along x serves only query 0 with key 1: their logit is 1 * (1 + 2) + 1 * -3 = 0.
    tables[:, 0, 0, 0, 0] = torch.tensor([2.0, -3, 4])
    encoding = ops.RelativeEncoding(tables, points, step=1.0)
    found = ops.window_attention(qkv, ops.find_windows(points, 2.0), encoding)
    assert_close(found.flatten(), torch.tensor([(10 + 24) / 2, (10 + 20) / 2]))


def test_large_logits_do_not_overflow(backend):
    points, offsets, sparse = scene([20])
    qkv = leaves(20, 1, 16, 1)[0] * 30
    found = ops.window_attention(qkv, ops.find_windows(points, 1.0, offsets, False, sparse))
    q, k, v = qkv[:, :, 0].double().unbind(1)
    assert_close(found[:, 0].double(), (q @ k.T / 4).softmax(dim=1) @ v, rtol=0, atol=1e-2)


def test_no_points_give_no_rows(backend):
    points, offsets, sparse = scene([0])
    qkv, tables = leaves(0, 2, 4, 3)
    windows = ops.find_windows(points, SIZE, offsets, True, sparse)
    found = ops.window_attention(qkv, windows, ops.RelativeEncoding(tables, points, 1.0))
    found, to_qkv, to_tables = with_gradients(found, [qkv, tables])
    assert (found.shape, to_qkv.shape) == ((0, 2, 4), qkv.shape)
    assert not to_tables.any()


def test_windows_cost_nothing_for_a_far_outlier():
    points, _, sparse = scene([50])
    points = torch.cat([points, torch.tensor([[1e17, 1e17, 0.25], [1e17, 3e9, 0.25]])])
    windows = ops.find_windows(points, SIZE, None, True, sparse)
    expected = allowed(points, torch.tensor([0, 52]), SIZE, True, None)
    names = windows.spans[:, 0, 0]
    assert torch.equal(names[:, None] == names, expected)


def test_threads_agree_and_repeat_their_bits(set_threads):
    points, offsets, sparse = scene([3000, 1500])
    qkv, tables = leaves(len(points), 3, 16, 16)
    windows = ops.find_windows(points, SIZE / 2, offsets, True, sparse)

    def run(threads, choice="auto"):
        set_threads(threads)
        with dispatch.choosing(choice):
            encoding = ops.RelativeEncoding(tables, points, SIZE / 8, 1e-4)
            return with_gradients(ops.window_attention(qkv, windows, encoding), [qkv, tables])

    found = run(3)
    assert_close(found, run(3), rtol=0, atol=0)
    assert_close(found, run(1, "reference"), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("backend", ["cpu", "gpu"], indirect=True)
def test_registrations_pass_opcheck(device):
    points, offsets, sparse = scene([20, 3])
    search = (points.to(device), SIZE, offsets, True, sparse.to(device))
    torch.library.opcheck(torch.ops.pointflow.find_windows.default, search)
    inputs = [each.detach().to(device).requires_grad_() for each in leaves(23, 2, 5, 4)]
    arguments = (*inputs, *ops.find_windows(*search)[:2], search[0], 0.1, 0.0)
    torch.library.opcheck(torch.ops.pointflow.window_attention.default, arguments)


@pytest.mark.parametrize("backend", ["cpu", "gpu"], indirect=True)
def test_it_compiles_into_one_graph(device):
    def layer(qkv, tables, points, sparse):
        windows = ops.find_windows(points, SIZE, offsets, True, sparse)
        return ops.window_attention(qkv, windows, ops.RelativeEncoding(tables, points, 0.1))

    points, offsets, sparse = scene([20, 3])
    inputs = [each.to(device) for each in (*leaves(23, 2, 5, 4), points, sparse)]
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    assert_close(*(with_gradients(each(*inputs), inputs[:2]) for each in (compiled, layer)))


def attend(qkv=None, tables=None, positions=None, step=1.0, **windows):
    points = scene([4])[0]
    qkv = torch.zeros(4, 3, 2, 5) if qkv is None else qkv
    tables = torch.zeros(3, 3, 6, 2, 5) if tables is None else tables
    encoding = ops.RelativeEncoding(tables, points if positions is None else positions, step)
    return ops.window_attention(qkv, ops.find_windows(points, 1.0)._replace(**windows), encoding)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: attend(qkv=torch.zeros(4, 2, 2, 5)), "qkv must be floating point of shape"),
        (lambda: attend(tables=torch.zeros(3, 3, 6, 2, 4)), r"shape \(3, 3, L, 2, 5\)"),
        (lambda: attend(positions=torch.zeros(3, 3)), "positions must be float32 of shape"),
        (lambda: attend(step=0), "step must be positive"),
        (lambda: attend(spans=torch.zeros(5, 3, 2).long()), "windows are of 5 points"),
        (lambda: attend(spans=torch.full((4, 3, 2), 5)), "spans must be from 0 to 4"),
        (lambda: attend(members=torch.arange(1, 5)), "members must be from 0 to 3"),
        (lambda: ops.find_windows(torch.zeros(4, 3), 0), "size must be positive"),
        (lambda: ops.find_windows(torch.zeros(4, 3), 1, sparse=torch.tensor([-1])), "from 0 to 3"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
