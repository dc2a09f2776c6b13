"""Gives the peers, which take one cloud at a time, the same threads as pointflow has."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import open3d
import pykdtree.kdtree  # noqa: F401 (its OpenMP library must be loaded to be limited)
import torch
from threadpoolctl import threadpool_limits

from benchmarks.timing import Peer

THREADS = torch.get_num_threads()

open3d.utility.set_max_threads(THREADS)
threadpool_limits(THREADS, "openmp")
_pool = ThreadPoolExecutor(THREADS, initializer=threadpool_limits, initargs=(1, "openmp"))


def peer(
    name: str,
    call: Callable[..., Any],
    inputs: Sequence[tuple[Any, ...]],
    agrees: Callable[[Any, Any], bool],
    **choices: Sequence[Any],
) -> Peer:
    """A peer whose output is a list: `call(*input, threads, **settings)` for each cloud's input.

    The threads can work within each cloud or, given several, take a cloud each.
    """

    def run(cloud_per_thread: bool = False, **settings: Any) -> list[Any]:
        if cloud_per_thread:
            return list(_pool.map(lambda given: call(*given, 1, **settings), inputs))
        return [call(*given, THREADS, **settings) for given in inputs]

    sharing: dict[str, Sequence[Any]] = {"cloud_per_thread": (True, False)} if inputs[1:] else {}
    return Peer(name, run, sharing | choices, agrees)


def open3d_index(points: Any) -> Any:
    """Open3D's batched search, which is faster than its KDTreeFlann, on the array's own memory."""
    return open3d.core.nns.NearestNeighborSearch(open3d.core.Tensor.from_numpy(points))
