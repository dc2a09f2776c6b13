"""The whole `pointflow compare` command on 200 runs, with a local MLflow store."""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.invented import invent, invented_exhibits
from pointflow.storage import write_json
from pointflow.tasks.examples import SHOWN_POINTS

TITLE = "Comparing 200 runs of 50 epochs and 20 classes. Limits: 15 s, and a page of 25 MB"
# Experiments, seeds of each, and datasets
CASES = {
    "40 experiments of 5 seeds": (40, 5, 1),
    "200 experiments": (200, 1, 1),
    "200 experiments on 20 datasets": (200, 1, 20),
}


def run(case: str) -> None:
    for name, sizes in CASES.items():
        if case in name:
            with TemporaryDirectory() as folder:
                _write_project(Path(folder), *sizes)
                refilling, usual = (_seconds(Path(folder)) for _ in range(2))
                page = (Path(folder) / "reports/index.html").stat().st_size / 1e6
            print(
                f"  {name}: {usual:.1f} s, or {refilling:.1f} s into an empty store; {page:.1f} MB"
            )


def _write_project(root: Path, count: int, seeds: int, datasets: int) -> None:
    """Each experiment has the largest exhibits that any task makes."""
    classes, random = [f"class {number}" for number in range(20)], np.random.default_rng(0)
    exhibits, experiments = invented_exhibits(classes, SHOWN_POINTS), {}
    for number in range(count):
        settings = {"dataset": f"site-{number % datasets}", "train": {"lr": (1 + number) / 1e4}}
        scores = dict(enumerate(random.normal(random.uniform(0.4, 0.8), 0.01, seeds).tolist()))
        folder = root / "runs" / f"trial-{number}"
        invent(folder, scores, classes, random.uniform(1e4, 1e6), exhibits, **settings)
        experiments[folder.name] = settings | {"model": "pointnet", "seeds": seeds}
    sites = {f"site-{number}": {"format": "scans", "path": "raw"} for number in range(datasets)}
    write_json(root / "params.yaml", {"datasets": sites, "experiments": experiments})


def _seconds(root: Path) -> float:
    start = time.perf_counter()
    command = [sys.executable, "-m", "pointflow", "compare"]
    subprocess.run(command, cwd=root, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start
