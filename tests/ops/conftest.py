import os

import pytest
import torch

from tests.ops import backends

if not backends.HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # read as each kernel is defined


@pytest.fixture(params=backends.NAMES)
def backend(request):
    """Runs a test on every backend. Its CPU tensors reach the Triton kernels too."""
    with backends.use(request.param) as chosen:
        yield chosen


@pytest.fixture
def device(backend):
    """Where a user of this backend keeps tensors."""
    return backend.device


@pytest.fixture(params=[False, True], ids=["any order", "fixed order"])
def deterministic(request):
    """Runs a test with and without `torch.use_deterministic_algorithms`."""
    torch.use_deterministic_algorithms(request.param)
    yield request.param
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def never_waiting():
    """Checks that a call, once its kernels are compiled, does not wait for the GPU."""

    def check(call):
        call()
        torch.cuda.set_sync_debug_mode("error")
        try:
            call()
        finally:
            torch.cuda.set_sync_debug_mode("default")

    return check


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
