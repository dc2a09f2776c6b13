"""Each pass against its reference in float64. tests/models/test_fused.py checks whole layers."""

from dataclasses import replace

import pytest
import torch
from hypothesis import strategies as st
from torch.testing import assert_close
from torch.utils._pytree import tree_map_only

from pointflow.ops.fused import passes, reference
from pointflow.ops.fused.rows import Rows
from tests.ops.backends import TRITON
from tests.ops.fused.cases import (
    PASSES,
    TOLERANCES,
    Case,
    assert_matches,
    check_pass,
    differentiable,
    outcome,
)

each_pass = pytest.mark.parametrize("name", PASSES)
with_kernels = pytest.mark.parametrize("backend", ["cpu", *TRITON], indirect=True)

PLAIN = Case(gathered=False, centred=False, moved=False)
CASES = {
    "plain": replace(PLAIN, padded=False, k=8, width=32, outputs=16),
    "one row": Case(groups=1, k=1, width=1, outputs=1),
    "no flag": Case(flag=False, centred=False),
    "many groups": Case(groups=70, k=3, width=8, outputs=2),
    "large groups": Case(groups=3, k=150, width=10, outputs=5),
    "wide": Case(groups=3, k=6, width=270, outputs=135),
    "many wide groups": Case(groups=13, k=8, width=70, outputs=66, coarse=True),
    "ties": Case(k=12, coarse=True),
    "ties in large groups": Case(groups=3, k=40, width=6, outputs=3, coarse=True),
    "one score for many channels": Case(groups=3, k=4, width=70, outputs=1),
}


def test_passes_by_hand(device):
    def tensor(numbers):
        return torch.tensor(numbers, device=device)

    def check(found, *expected):
        assert_close(list(found), list(map(tensor, expected)))

    counts, indices = tensor([[1.0, 2, 0], [1, 0, 0]]), tensor([[0, 1, -1], [2, 2, -1]])
    rows = Rows(tensor([[1.0], [3], [9]]), counts, indices)  # 1, 3, 3 and 9
    norm, weight = tensor([[2.0], [2], [0]]), tensor([[-1.0]])  # 0, 2, 2 and 14, then negated
    check(passes.summarise(rows, True), [[4.0], [9]], [[3.0], [9]])
    check(
        passes.project(rows, norm, weight), [[-4.5], [30.75]], [[0.0], [-2], [0], [-14], [0], [0]]
    )
    check(passes.project_max(rows, norm, weight, True), [4.5], [[30.75]], [[0.0], [-14]])
    scores = Rows(tensor([[0.0], [3], [7], [5], [7], [7]]), counts)
    check(passes.attend(scores, rows, norm, tensor([[3.0]]).log() / 2), [[2.5], [9]])


@each_pass
@pytest.mark.parametrize("case", CASES)
def test_outputs_and_gradients_match_float64(device, name, case):
    check_pass(name, CASES[case].arguments(name), device)


@each_pass
def test_any_shape_matches_float64(backend, device, name):
    sizes = {"groups": 9, "k": 20, "width": 40, "outputs": 20}
    flags = ["gathered", "centred", "moved", "padded", "flag"]
    cases = st.builds(
        Case,
        **{field: st.integers(1, most) for field, most in sizes.items()},
        **dict.fromkeys(flags, st.booleans()),
        coarse=st.just(True),
        seed=st.integers(0, 99),
    )

    @backend.for_all(cases)
    def _(case):
        check_pass(name, case.arguments(name), device, tolerance=1e-4)


@each_pass
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("case", [Case(), PLAIN], ids=["gathered", "plain"])
def test_half_precision_values_match_float64(device, name, case, dtype):
    check_pass(name, replace(case, dtype=dtype, coarse=True).arguments(name), device)


@with_kernels
@each_pass
def test_autocast_changes_nothing_within_a_pass(device, name):
    with torch.autocast(device.type, torch.bfloat16):
        check_pass(name, Case().arguments(name), device)


@pytest.mark.parametrize("name", ["summarise", "project", "project_max"])
def test_a_large_mean_does_not_swamp_the_variance(device, name):
    """Subtracting the squared mean from the mean square would leave no digit."""
    arguments = replace(PLAIN, groups=40, coarse=True).arguments(name)
    if name == "summarise":
        arguments[0].values.add_(4096)
    else:
        arguments[1][2] += 1024
    found = getattr(passes, name)(*differentiable(arguments, device))
    expected = getattr(reference, name)(*differentiable(arguments, dtype=torch.float64))
    spreads = [each[1] if name == "project_max" else each[0][1] for each in (found, expected)]
    assert_matches({"variance": spreads[0]}, {"variance": spreads[1]}, 1e-3)


@with_kernels
@each_pass
def test_padding_is_never_read(device, name):
    clean, dirty = (replace(PLAIN, moved=True).arguments(name) for _ in range(2))
    for rows in dirty[: 1 + (name == "attend")]:
        rows.values[rows.counts.flatten() == 0] = torch.nan
        if rows.relative is not None:
            rows.relative[rows.counts == 0] = torch.nan
    results = [outcome(getattr(passes, name), differentiable(x, device)) for x in (dirty, clean)]
    assert_close(*results)


@pytest.mark.parametrize("backend", TRITON, indirect=True)
@each_pass
def test_an_index_out_of_range_is_padding_on_a_gpu(device, name):
    """The backend is called directly, because the passes check indices on a CPU."""
    arguments = differentiable(Case(padded=False).arguments(name), device)
    rows = arguments[name == "attend"]
    backend, runs = passes.backend(rows.values), []
    for index in (-1, len(rows.values), 2**32):
        rows.indices[0, 0] = index
        with torch.no_grad():
            outputs = getattr(backend, name)(*arguments)
            gradients = getattr(backend, f"{name}_backward")(*arguments, outputs, outputs, True)
        runs.append([outputs, gradients])
    assert_close(runs[1:], [runs[0]] * 2, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("slot", [0, 35])
def test_a_nan_wins_a_maximum_and_minus_infinity_can(device, slot):
    values, counts = torch.zeros(2, 40, device=device), torch.ones(2, 40, device=device)
    values[0, slot], values[1], counts[1, :33] = torch.nan, -torch.inf, 0
    maxima = passes.summarise(Rows(values.view(-1, 1), counts), True)[1]
    assert_close(maxima.cpu(), torch.tensor([[torch.nan], [-torch.inf]]), equal_nan=True)


@pytest.mark.parametrize("backend", ["gpu"], indirect=True)
@each_pass
def test_many_more_tiles_than_programs_match_float64(device, deterministic, name):
    arguments = Case(groups=5001, k=16, width=72, outputs=9, coarse=True).arguments(name)
    check_pass(name, arguments, device, tolerance=1e-4)


@each_pass
def test_strided_arguments_match_float64(device, name):
    def strided(tensor):
        return tensor.transpose(0, 1).contiguous().transpose(0, 1)

    check_pass(name, tree_map_only(torch.Tensor, strided, Case().arguments(name)), device)


@each_pass
@pytest.mark.parametrize("deterministic", [True], indirect=True)
def test_deterministic_mode_repeats_its_bits(backend, device, deterministic, name):
    arguments = Case(groups=backend.size(300, 7), coarse=True).arguments(name)
    check_pass(name, arguments, device)
    runs = [outcome(getattr(passes, name), differentiable(arguments, device)) for _ in range(2)]
    assert_close(*runs, rtol=0, atol=0)


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
@each_pass
@pytest.mark.parametrize("threads", [2, 3, 20])
def test_any_number_of_threads_matches_float64(device, set_threads, name, threads):
    arguments = Case(groups=1001, k=16, width=42, coarse=True).arguments(name)
    expected = outcome(getattr(reference, name), differentiable(arguments, dtype=torch.float64))
    set_threads(threads)
    runs = [outcome(getattr(passes, name), differentiable(arguments)) for _ in range(2)]
    assert_matches(runs[0], expected, TOLERANCES[torch.float32])
    assert_close(*runs, rtol=0, atol=0)


@pytest.mark.parametrize("backend", ["cpu"], indirect=True)
@each_pass
def test_the_tolerance_catches_an_error_in_any_one_result(device, name):
    arguments = Case().arguments(name)
    found = outcome(getattr(passes, name), differentiable(arguments))
    expected = outcome(getattr(reference, name), differentiable(arguments, dtype=torch.float64))
    for key, result in found.items():
        with pytest.raises(AssertionError, match="is off by"):
            assert_matches(found | {key: result * 1.001}, expected, TOLERANCES[torch.float32], 1.0)


@with_kernels
@each_pass
def test_registrations_pass_opcheck(device, name):
    arguments = differentiable(Case(groups=3, k=2, width=4, outputs=2).arguments(name), device)
    flat = [part for each in arguments for part in (each if isinstance(each, Rows) else [each])]
    torch.library.opcheck(getattr(torch.ops.pointflow, name).default, tuple(flat))


@with_kernels
@pytest.mark.parametrize("field", ["indices", "centres", "relative", "basis"])
def test_a_part_of_the_wrong_shape_is_refused(device, field):
    rows, _ = differentiable(Case().arguments("summarise"), device)
    with pytest.raises(ValueError, match=f"{field} must have shape"):
        passes.summarise(rows._replace(**{field: getattr(rows, field)[1:]}), True)
