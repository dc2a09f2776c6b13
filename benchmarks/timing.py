"""The method: find each peer's best settings, check its results, then time everyone in turn."""

import ctypes
import gc
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

Call = Callable[[], Any]
CPU = torch.device("cpu")

# Each timing repeats a call for at least this many seconds.
SHORTEST = 0.02
# Idle OpenMP and TBB threads spin for some milliseconds, which would slow the next contender.
REST = 0.015
# Rounds go on for this many seconds, within these numbers.
BUDGET = 1.0
FEWEST_ROUNDS, MOST_ROUNDS = 3, 7


@dataclass
class Peer:
    name: str
    run: Callable[..., Any]  # takes its settings by name
    choices: dict[str, Sequence[Any]]  # the values worth trying for each, likeliest first
    agrees: Callable[[Any, Any], bool]  # (our result, its result)
    target: float | None = None  # where it is not the benchmark's


@dataclass
class Contest:
    name: str
    ours: Call
    peers: list[Peer]
    device: torch.device = CPU
    flops: Callable[[], int] | None = None  # counts those of its matrix products


@dataclass
class Result:
    name: str
    settings: dict[str, Any]
    times: list[float]
    peak_bytes: int | None
    target: float | None = None

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)


def hold(contest: Contest) -> list[Result]:
    """Our result, then each peer's at its best settings."""
    gc.disable()  # as timeit does: a collection would mostly walk torch's own objects
    tuned = [_best_settings(peer) for peer in contest.peers]
    calls = [partial(peer.run, **each) for peer, each in zip(contest.peers, tuned, strict=True)]
    calls = [partial(_finish, call, contest.device) for call in [contest.ours, *calls]]
    for call in calls:
        call()  # compiles

    # An untimed round checks the outputs and measures memory.
    expected, peak = _watch(calls[0], contest.device)
    results = [Result("pointflow", {}, [], peak)]
    for peer, settings, call in zip(contest.peers, tuned, calls[1:], strict=True):
        found, peak = _watch(call, contest.device)
        if not peer.agrees(expected, found):
            sys.exit(f"{contest.name}: {peer.name} with {settings} disagrees with pointflow.")
        results.append(Result(peer.name, settings, [], peak, peer.target))
        del found

    end = time.perf_counter() + BUDGET
    while len(results[0].times) < (MOST_ROUNDS if time.perf_counter() < end else FEWEST_ROUNDS):
        for result, call in zip(results, calls, strict=True):
            result.times.append(_seconds(call))
    gc.enable()
    return results


def product_rate(device: torch.device) -> float:
    """FLOP/s of torch's large matrix products, in the dtype that training uses there."""
    side, dtype = (8192, torch.bfloat16) if device.type == "cuda" else (2048, torch.float32)
    square = torch.randn(side, side, dtype=dtype, device=device)
    product = partial(_finish, partial(torch.mm, square, square), device)
    return 2 * side**3 / min(_seconds(product) for _ in range(MOST_ROUNDS))


def _best_settings(peer: Peer) -> dict[str, Any]:
    """Tries each value of one setting after another, keeping whatever is faster."""
    best = {name: values[0] for name, values in peer.choices.items()}
    changes = [{name: value} for name, values in peer.choices.items() for value in values[1:]]
    fastest = _seconds(partial(peer.run, **best)) if changes else 0
    for change in changes:
        seconds = _seconds(partial(peer.run, **best | change))
        if seconds < fastest:
            best, fastest = best | change, seconds
    return best


def _finish(call: Call, device: torch.device) -> Any:
    output = call()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return output


def _seconds(call: Call) -> float:
    time.sleep(REST)
    times: list[float] = []
    while sum(times) < SHORTEST:
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
        del result
    return statistics.median(times)


def _watch(call: Call, device: torch.device) -> tuple[Any, int | None]:
    """One call's output, and how far it raised the memory in use, if the system can say."""
    try:
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
        else:
            ctypes.CDLL("libc.so.6").malloc_trim(0)  # or freed pages would be reused unseen
            Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        before = _high_water_mark(device)
    except OSError:
        return call(), None
    return call(), max(0, _high_water_mark(device) - before)


def _high_water_mark(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated()
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024
