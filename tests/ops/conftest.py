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


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
