import torch

from pointflow.training.stopwatch import Stopwatch


def test_compiling_is_not_timed_and_timing_changes_no_result(monkeypatch):
    now, compiled = [0], set()
    monkeypatch.setattr("time.perf_counter", lambda: now[0])

    def network(size):
        now[0] += size + (0 if size in compiled else 100)
        compiled.add(size)
        return torch.rand(())

    watch = Stopwatch(torch.device("cpu"))
    torch.manual_seed(0)
    outputs = [watch.time(network, size) for size in (4, 4, 3, 4)]
    torch.manual_seed(0)
    assert watch.seconds == 15 and outputs == [torch.rand(()) for _ in range(4)]
