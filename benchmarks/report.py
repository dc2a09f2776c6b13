"""Prints results as they arrive."""

import platform
from importlib.metadata import version
from pathlib import Path

import torch

from benchmarks.timing import Result

LIBRARIES = ("torch", "numba", "scipy", "pykdtree", "open3d", "fpsample")


def machine() -> None:
    """What the figures depend on."""
    print(f"{_processor()}, {torch.get_num_threads()} threads, Python {platform.python_version()}")
    print(", ".join(f"{name} {version(name)}" for name in LIBRARIES))
    print("Median times, index building included. Memory is the peak rise in resident size.")


def contest(name: str, results: list[Result], target: float) -> None:
    """One case: the ratio to the best peer, then a line for each contender."""
    ours, *peers = results
    ratio = min(peer.seconds for peer in peers) / ours.seconds
    print(f"\n{name}: {ratio:.1f}x{'' if ratio >= target else '  MISSED'}")
    for result in results:
        memory = "" if result.peak_bytes is None else f"{result.peak_bytes / 2**20:.1f} MiB"
        settings = ", ".join(f"{name}={value}" for name, value in result.settings.items())
        line = f"  {result.name:<10}{result.seconds * 1e3:>10.2f} ms{memory:>12}  {settings}"
        print(line.rstrip(), flush=True)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
