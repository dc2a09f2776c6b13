"""Ingest and an epoch on ten times the data: their time and their memory."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, wait
from functools import partial
from os import getpid
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks import recipes
from pointflow.data.shards import Shards

MOST = 11  # times as long
SMALL_ROUNDS = 3
ONE_EPOCH = {"epochs": 1, "validation": 0.1}
# So light that a cost which grows with the data would show beside it.
CLASSIFIER = {"point_widths": [16], "global_widths": [32], "head": [32], "transforms": False}
SEGMENTER = {"point_widths": [16], "global_widths": [32], "decoder": [16], "head": [16]}


def report(real: Path, folder: Path) -> None:
    print(
        f"\nTen times the data, on one core. Target: at most {MOST}x the time, in the same memory."
    )
    print("Peak memory is the process's own, then that of mapped files, which the system can drop.")
    for name, datasets, entry in _cases(real, folder):
        print(f"\n{name}")
        roots = [folder / f"project-{Path(each['path']).name}" for each in datasets]
        ingests = [partial(recipes.ingested, *each) for each in zip(roots, datasets, strict=True)]
        shards = _compare("ingest", *ingests)
        _compare("an epoch", *(partial(_epoch, entry, each) for each in shards))


def _cases(real: Path, folder: Path) -> Iterator[tuple[str, list[recipes.Entry], recipes.Entry]]:
    source = real / "modelnet40"
    files = sorted(source.glob("*/*/*.npy"))
    files = files[: len(files) // 10 * 10]
    raws = [recipes.linked(files[::step], source, folder / f"shapes-{step}") for step in (10, 1)]
    yield (
        f"ModelNet40, {len(files) // 10:,} and {len(files):,} shapes",
        [recipes.dataset("modelnet40-cpu", raw) for raw in raws],
        recipes.experiment("modelnet40", "pointnet", model=CLASSIFIER, train=ONE_EPOCH),
    )
    source = real / "lidar"
    files = sorted(source.glob("*/*.laz"))
    raws = [recipes.linked(files, source, folder / f"scans-{each}", each) for each in (2, 20)]
    yield (
        f"Lidar, {len(files)} tiles copied 2 and 20 times",
        [recipes.dataset("lidar-cpu", raw) for raw in raws],
        recipes.experiment("lidar-cpu", "pointnet", model=SEGMENTER, train=ONE_EPOCH),
    )


def _epoch(entry: recipes.Entry, folder: Path) -> None:
    """From checking the shards to the last validation."""
    shards = Shards(folder)
    recipes.trained(recipes.prepared(entry, shards), shards)


def _compare(name: str, small: Callable[[], Any], large: Callable[[], Any]) -> list[Any]:
    """Prints a line for each size, and returns their outputs."""
    with recipes.process_on(0) as process:
        output = process.submit(small).result()  # imports and compiles
        times, peaks, _ = zip(*(_watch(process, small) for _ in range(SMALL_ROUNDS)), strict=True)
        seconds, peak, large_output = _watch(process, large)
    ratio = seconds / median(times)
    print(f"  {name:<10} 1x{median(times):>8.2f} s{'':>8}{_mebibytes(peaks[-1])}")
    missed = "  MISSED" if ratio > MOST else ""
    print(f"  {'':<10}10x{seconds:>8.2f} s{ratio:>7.1f}x{_mebibytes(peak)}{missed}", flush=True)
    return [output, large_output]


def _watch(process: Executor, call: Callable[[], Any]) -> tuple[float, Counter[str], Any]:
    """The call's seconds, peak KiB by kind, and output. The system keeps no peak by kind."""
    status, peaks = Path(f"/proc/{process.submit(getpid).result()}/status"), Counter[str]()
    start, running = time.perf_counter(), process.submit(call)
    while wait([running], timeout=0.002).not_done:
        lines = (line.split() for line in status.read_text().splitlines() if line.startswith("Rss"))
        peaks |= Counter({kind: int(size) for kind, size, _ in lines})
    return time.perf_counter() - start, peaks, running.result()


def _mebibytes(peaks: Counter[str]) -> str:
    return f"{peaks['RssAnon:'] / 1024:>7.0f} MiB{peaks['RssFile:'] / 1024:>7.0f} MiB"
