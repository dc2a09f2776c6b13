"""Prints results as they arrive."""

from benchmarks.timing import Result
from pointflow.runtime.machine import devices, versions

LIBRARIES = (
    "torch",
    "numba",
    "triton",
    "scipy",
    "pykdtree",
    "open3d",
    "fpsample",
    "shapely",
    "transformers",
)


def machine() -> None:
    """What the figures depend on."""
    print(*devices().values(), versions(LIBRARIES), sep="\n")
    print("Median times, index building included. Memory is the peak rise during a call.")


def contest(name: str, results: list[Result], target: float) -> None:
    """One case: the ratio to the best peer, then a line for each contender."""
    ours, *peers = results
    lead = f": {min(peer.seconds for peer in peers) / ours.seconds:.1f}x" if peers else ""
    print(f"\n{name}{lead}")
    for result in results:
        memory = "" if result.peak_bytes is None else f"{result.peak_bytes / 2**20:.1f} MiB"
        settings = ", ".join(f"{name}={value}" for name, value in result.settings.items())
        ratio, wanted = result.seconds / ours.seconds, result.target or target
        if result is not ours and ratio < wanted:
            settings = f"MISSED {wanted}x  {settings}"
        times = f"{result.seconds * 1e3:>10.2f} ms{ratio:>7.1f}x"
        line = f"  {result.name:<10}{times}{memory:>12}  {settings}"
        print(line.rstrip(), flush=True)


def share(achieved: float, rate: float) -> None:
    print(f"  {achieved / 1e9:.0f} GFLOP/s: {achieved / rate:.0%} of a large matrix product's rate")
