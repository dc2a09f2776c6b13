import pytest
import torch

from pointflow.ops.ball_query import cpu as ball_query_cpu
from pointflow.ops.fps import cpu as fps_cpu


@pytest.fixture(scope="module", params=["auto", "reference"])
def backend(request):
    """Runs a test on the CPU kernels, and again on the reference.

    The kernels use no tree on small clouds. A test can ask for "tree" to make them.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("POINTFLOW_OPS", "reference" if request.param == "reference" else "auto")
        if request.param == "tree":
            patch.setattr(fps_cpu, "SWEPT_UP_TO", -1)
            patch.setattr(ball_query_cpu, "COST_PER_QUERY", -1)
            patch.setattr(ball_query_cpu, "COST_PER_POINT", -1)
        yield request.param


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
