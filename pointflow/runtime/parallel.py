"""An ordered `map` that runs on the cluster, or on a local Ray if that repays its start."""

import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import TypeVar

import pyarrow

from pointflow.config.experiments import Workers
from pointflow.config.project import Project
from pointflow.config.runtime import Runtime
from pointflow.runtime.briefing import Briefing
from pointflow.runtime.cluster import (
    BUSY,
    REPLACEMENT_SECONDS,
    Share,
    Vigil,
    connect,
    least_share,
    share_of,
    tell,
)
from pointflow.runtime.ray_map import Needs, map_here, map_on_cluster
from pointflow.runtime.ray_session import local_ray

Item = TypeVar("Item")
Mapped = TypeVar("Mapped")

_RAY_START_SECONDS = 12.0
_TRIAL_SECONDS = 1.0


def runtime_of(project: Project | None) -> Runtime:
    return project.params.runtime if project else Runtime()


def parallel_map(
    project: Project | None,
    function: Callable[[Item], Mapped],
    items: Sequence[Item],
    costs: Sequence[float],
    workers: Workers,
    needs: Needs | None = None,
    gpus: int | None = None,
) -> Generator[Mapped, None, None]:
    """`parallel_stream`, for one result of each item."""
    once = partial(_once, function)
    with closing(parallel_stream(project, once, items, costs, workers, needs, gpus)) as results:
        yield from (result for _, result in results)


def parallel_stream(
    project: Project | None,
    function: Callable[[Item], Iterable[Mapped]],
    items: Sequence[Item],
    costs: Sequence[float],
    workers: Workers,
    needs: Needs | None = None,
    gpus: int | None = None,
) -> Generator[tuple[int, Mapped], None, None]:
    """All that `function` yields, each with its item's index. `costs` are the items' bytes.

    Only a function whose `needs` are known leaves this machine. `gpus` is how many this machine
    has, if the function would use one. With `auto` workers and no cluster, the first items are
    timed here, and that is scaled by the others' `costs`.
    """
    if items and needs and (address := runtime_of(project).cluster):
        connect(address)
        yield from _on_cluster(runtime_of(project), function, items, costs, workers, needs, gpus)
        return
    cores = (gpus or pyarrow.cpu_count()) if workers == "auto" else workers
    cost_left, cost_timed, seconds = sum(costs), 0.0, 0.0
    for index, item in enumerate(items):
        parallel = min(cores, len(items) - index)
        seconds_left = seconds * cost_left / cost_timed if seconds > _TRIAL_SECONDS else 0.0
        repays = seconds_left * (1 - 1 / parallel) > _RAY_START_SECONDS
        if parallel > 1 and (repays or workers != "auto"):
            share = Share.of_machine(parallel, gpus or 0)
            threads = max(1, pyarrow.cpu_count() // parallel)
            with local_ray(cpus=parallel, gpus=gpus or 0):
                results = map_here(function, items[index:], costs[index:], parallel, share, threads)
                yield from ((index + later, result) for later, result in results)
            return
        started, spent = time.perf_counter(), 0.0
        for result in function(item):
            spent += time.perf_counter() - started
            yield index, result
            started = time.perf_counter()
        if index:  # the first pays for imports and compilation
            seconds += spent
            cost_timed += costs[index]
        cost_left -= costs[index]


def _on_cluster(
    runtime: Runtime,
    function: Callable[[Item], Iterable[Mapped]],
    items: Sequence[Item],
    costs: Sequence[float],
    workers: Workers,
    needs: Needs,
    gpus: int | None,
) -> Iterator[tuple[int, Mapped]]:
    share = Share(runtime.cpus_per_worker or 1) if gpus is None else least_share(runtime)
    if not runtime.wait:
        Vigil(share, 0).check(1)
    count = min(len(items), max(1, share.places()) if workers == "auto" else workers)
    share = share if gpus is None else share_of(runtime, count)
    if share.places() and not share.is_free():
        tell(BUSY)
    vigil = Vigil(share, max(runtime.wait, REPLACEMENT_SECONDS))
    most = 2 * count if workers == "auto" else count
    briefing = Briefing.of(runtime, needs.modules)
    return map_on_cluster(
        function, items, costs, count, most, vigil, needs, briefing, runtime.restarts
    )


def _once(function: Callable[[Item], Mapped], item: Item) -> list[Mapped]:
    return [function(item)]
