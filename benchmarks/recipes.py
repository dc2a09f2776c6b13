"""The presets' datasets and experiments, on other data and in single-core processes.

Torch is imported only for training, so that it does not count towards ingest's memory.
"""

import io
import json
import multiprocessing
import os
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ruamel.yaml import YAML

from pointflow.config.params import parse_params
from pointflow.config.project import Project
from pointflow.config.tasks import parse_experiment
from pointflow.data.shards import Shards
from pointflow.records import Run
from pointflow.runtime.process import keep_freed_memory
from pointflow.stages.ingest import ingest

if TYPE_CHECKING:
    from pointflow.tasks.task import Task

Entry = dict[str, Any]  # of params.yaml

_PRESETS = Path(__file__).parent.parent / "pipelines"


def dataset(preset: str, raw: Path) -> Entry:
    """The preset's first dataset, read from `raw`."""
    return next(iter(_read(preset)["datasets"].values())) | {"path": str(raw)}


def experiment(preset: str, name: str, **changes: Entry) -> Entry:
    params = _read(preset)
    entry = params["experiments"][name] | {"task": parse_params(params).experiments[name].task}
    return entry | {section: entry.get(section, {}) | keys for section, keys in changes.items()}


def linked(files: Iterable[Path], source: Path, target: Path, copies: int = 1) -> Path:
    """Makes `target` a folder like `source`, with each of these files in it `copies` times."""
    for file in files:
        (folder := target / file.parent.relative_to(source)).mkdir(parents=True, exist_ok=True)
        for copy in range(copies):
            (folder / f"{copy}-{file.name}").symlink_to(file)
    return target


def ingested(root: Path, entry: Entry) -> Path:
    """The folder of the dataset's shards, in a project at `root`."""
    root.mkdir(parents=True, exist_ok=True)
    params = {"datasets": {"data": entry}, "runtime": {"workers": 1}}
    (root / "params.yaml").write_text(json.dumps(params))
    with redirect_stdout(io.StringIO()):
        ingest(project := Project(root), "data")
    return project.shards / "data"


def prepared(entry: Entry, shards: Shards) -> "Task":
    settings = parse_experiment(entry, "benchmark")
    kind = settings.implementation.load()
    return kind(settings, kind.prepare(settings, shards))


def trained(task: "Task", shards: Shards, rank: int = 0, workers: int = 1) -> Run:
    """Runs the job that `pointflow train` gives each worker, on one thread of the CPU."""
    import torch

    from pointflow.training.jobs import TrainingJob
    from pointflow.training.team import Team

    keep_freed_memory()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as checkpoints:
        job = TrainingJob(task, shards, None, Path(checkpoints), "benchmark")
        [(run, _)] = job(Team(rank, workers, torch.device("cpu")), lambda event: None)
    return run


@contextmanager
def process_on(core: int) -> Iterator[Executor]:
    """A new process whose every thread, the loader's included, keeps to one of our cores."""
    cores = sorted(os.sched_getaffinity(0))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        os.sched_setaffinity(0, [cores[core]])
        process.submit(int)  # starts it, and it inherits the affinity
        os.sched_setaffinity(0, cores)
        yield process


def _read(preset: str) -> dict[str, Any]:
    return YAML(typ="safe").load(_PRESETS / f"{preset}.yaml")
