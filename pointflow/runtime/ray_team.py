"""Runs a job on a team of Ray actors, and again if one dies. Import this once Ray has started."""

import math
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from pointflow.config.runtime import Runtime
from pointflow.errors import InputError
from pointflow.runtime.cluster import BUSY, REPLACEMENT_SECONDS, Share, Vigil, cannot_start, tell
from pointflow.runtime.luggage import Luggage
from pointflow.runtime.ray_worker import Lost, Worker
from pointflow.training.events import Job, Notify, Progress
from pointflow.training.stopping import STOP, Stopped

_POLL_SECONDS = 0.2
_QUIET_SECONDS = 10  # of waiting for a busy cluster, before saying so
_MEETING_SECONDS = 300
_STOPPING_SECONDS = 120
_ALL_GPUS_VISIBLE = {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}}


@dataclass
class RayTeam:
    runtime: Runtime
    size: int
    share: Share
    threads: int
    notify: Notify
    shrinks: bool = False  # whether to go on with fewer workers when nodes are lost
    folder: Path | None = None  # in which to meet, if all workers are on this machine

    def run(self, job: Job[Any] | Luggage, memory_advice: str) -> Any:
        """Returns the leader's outcome."""
        self._furthest: dict[int, int] = {}  # by seed
        losses, patience, shared = 0, self.runtime.wait, ray.put(job)
        while True:
            before = dict(self._furthest)
            try:
                with self._reserved(patience, self.shrinks and losses > 0) as self._workers:
                    return self._attempt(shared)
            except Lost as loss:
                losses = losses + 1 if self._furthest == before else 1
                cause = str(loss).strip().partition("\n")[0].rstrip(".")
            if STOP.asked:
                raise Stopped
            if losses > self.runtime.restarts:
                raise ChildProcessError(
                    f"A Ray worker died, and runtime.restarts ({self.runtime.restarts}) is used "
                    f"up: {cause}. The usual cause is want of memory. {memory_advice} "
                    "Otherwise run this again: any training resumes from its checkpoint."
                )
            tell("A worker died, or its node. Starting again, from the last checkpoint if any.")
            patience = max(self.runtime.wait, REPLACEMENT_SECONDS)

    @contextmanager
    def _reserved(self, patience: float, shrinks: bool) -> Iterator[list[Any]]:
        """All the workers or none, so that two jobs never hold half a cluster each."""
        vigil, share = Vigil(self.share, patience), self.share
        group, workers, busy_since = self._ask(), [], time.monotonic()
        try:
            while not group.wait(1):
                if shrinks and 0 < (places := share.places()) < self.size:
                    tell(f"Going on with {places} of {self.size} workers.")
                    remove_placement_group(group)
                    self.size = places
                    group = self._ask()
                if vigil.check(self.size) and time.monotonic() - busy_since > _QUIET_SECONDS:
                    tell(BUSY)
                    busy_since = math.inf
            actor: Any = ray.remote(num_cpus=share.cpus, num_gpus=share.gpus)(Worker)
            options = {"max_concurrency": 2, "runtime_env": _ALL_GPUS_VISIBLE if share.gpus else {}}
            for rank in range(self.size):
                place = PlacementGroupSchedulingStrategy(group, rank)
                workers.append(actor.options(scheduling_strategy=place, **options).remote())
            yield workers
        finally:
            for worker in workers:
                ray.kill(worker)
            remove_placement_group(group)

    def _ask(self) -> Any:
        gpus = {"GPU": self.share.gpus} if self.share.gpus else {}
        return placement_group([{"CPU": self.share.cpus, **gpus}] * self.size, "PACK")

    def _attempt(self, job: Any) -> Any:
        workers = self._workers
        self._poll: Any = None  # the leader's next events, once it works
        self._results([each.call.remote("take", job) for each in workers])
        if self.folder:  # With a file, nothing more listens.
            place = str(self.folder / uuid.uuid4().hex)
        else:
            [place] = self._results([workers[0].call.remote("host")])
        meetings = [
            each.call.remote("meet", rank, self.size, place, self.share.gpus == 1)
            for rank, each in enumerate(workers)
        ]
        self._results(meetings, _MEETING_SECONDS)
        with STOP.heeding():
            self._poll, self._stop_by = workers[0].poll.remote(False), math.inf
            try:
                work = [each.call.remote("work", self.threads) for each in workers]
                return self._results(work)[0]
            finally:
                for _ in range(2):  # the poll under way, and then one that began after the end
                    self._relay(seconds=_QUIET_SECONDS)

    def _results(self, calls: list[Any], seconds: float = math.inf) -> list[Any]:
        """Raises the first failure at once, since the other workers would wait for ever."""
        results, deadline = dict.fromkeys(calls), time.monotonic() + seconds
        while calls:
            done, calls = ray.wait(calls, num_returns=len(calls), timeout=_POLL_SECONDS)
            results |= {call: _result(call) for call in done}
            if self._poll:
                self._relay(seconds=0)
                if STOP.asked and time.monotonic() > self._stop_by:
                    raise Stopped
            elif self.share.places() < self.size:  # An actor yet to start would wait silently.
                raise Lost("a node has left the cluster")
            if calls and time.monotonic() > deadline:
                raise InputError(
                    f"The workers have not reached each other in {seconds} s. Allow all TCP ports "
                    "between the nodes, or set GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME on each."
                )
        return list(results.values())

    def _relay(self, seconds: float) -> None:
        """Passes on the leader's events, and passes a request to stop back."""
        if STOP.asked:
            self._stop_by = min(self._stop_by, time.monotonic() + _STOPPING_SECONDS)
        events = []
        with suppress(RayError):  # It has not answered yet, or its death shows in its work.
            events, heeded = ray.get(self._poll, timeout=seconds)
            self._poll = self._workers[0].poll.remote(STOP.asked)
            self._stop_by = self._stop_by if heeded else 0
        for event in events:
            if isinstance(event, Progress):
                self._furthest[event.seed] = max(event.done, self._furthest.get(event.seed, 0))
            self.notify(event)


def _result(call: Any) -> Any:
    try:
        result = ray.get(call)
    except RayError as error:
        if getattr(error, "actor_init_failed", False):
            raise cannot_start(error) from None
        if isinstance(error, RayTaskError):  # a bug, which would only happen again
            raise
        raise Lost(str(error)) from None
    if isinstance(result, Exception):
        raise result
    return result
