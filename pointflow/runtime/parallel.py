"""An ordered `map` that moves to Ray when the work left would repay Ray's start."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import pyarrow

from pointflow.config.experiments import Workers
from pointflow.config.project import Project
from pointflow.errors import InputError
from pointflow.runtime.ray_session import local_ray, worker_died

Item = TypeVar("Item")
Mapped = TypeVar("Mapped")

_RAY_START_SECONDS = 12.0
_TRIAL_SECONDS = 1.0


def parallel_map(
    project: Project | None,
    function: Callable[[Item], Mapped],
    items: Sequence[Item],
    costs: Sequence[float],
    workers: Workers,
) -> Generator[Mapped, None, None]:
    """With `auto` workers, times the first items here, and scales that by the others' `costs`."""
    cores = pyarrow.cpu_count() if workers == "auto" else workers
    cost_left, cost_timed, seconds = sum(costs), 0.0, 0.0
    for index, item in enumerate(items):
        parallel = min(cores, len(items) - index)
        seconds_left = seconds * cost_left / cost_timed if seconds > _TRIAL_SECONDS else 0.0
        repays = seconds_left * (1 - 1 / parallel) > _RAY_START_SECONDS
        if parallel > 1 and (repays or workers != "auto"):
            with local_ray(cpus=parallel) as folder:
                yield from _map_on_ray(function, items[index:], parallel, folder)
            return
        started = time.perf_counter()
        mapped = function(item)
        if index:  # the first pays for imports and compilation
            seconds += time.perf_counter() - started
            cost_timed += costs[index]
        cost_left -= costs[index]
        yield mapped


def _map_on_ray(
    function: Callable[[Item], Mapped], items: Sequence[Item], workers: int, folder: Path
) -> Iterator[Mapped]:
    import ray

    task, shared = ray.remote(_apply), ray.put(function)
    pending: deque[Any] = deque()

    def next_result() -> Mapped:
        try:
            result = ray.get(pending.popleft())
        except (ray.exceptions.WorkerCrashedError, ray.exceptions.OutOfMemoryError):
            raise worker_died(folder) from None
        if isinstance(result, Exception):
            raise result
        return result

    for item in items:
        pending.append(task.remote(shared, item))
        # Far enough ahead to ride out a slow item, and no further, so that memory stays bounded.
        if len(pending) >= 4 * workers:
            yield next_result()
    while pending:
        yield next_result()


def _apply(function: Callable[[Any], Any], item: Any) -> Any:
    try:
        return function(item)
    except (InputError, OSError) as error:
        return error  # raised, it would reach the user wrapped in Ray's traceback
