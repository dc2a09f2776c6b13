"""Connects to an existing Ray cluster, and finds what room it has for workers."""

import math
import socket
import sys
import time
from dataclasses import dataclass
from functools import cache
from typing import Self

import psutil

from pointflow.config.runtime import Runtime
from pointflow.errors import InputError
from pointflow.runtime.ray_session import join_cluster

REPLACEMENT_SECONDS = 600  # for a lost node to come back
BUSY = "Waiting for other jobs to leave room on the cluster."
_CONNECT_SECONDS = 10


@cache
def connect(address: str) -> None:
    """Ray would retry the first two faults for minutes."""
    mend = "Check runtime.address or RAY_ADDRESS"
    if address != "auto":
        host, _, port = address.rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        except (OSError, OverflowError) as error:
            problem = f"Cannot reach a Ray cluster at {address}: {error}"
            raise InputError(f"{problem}. {mend}, and that its head is running.") from None
    if not any(each.info["name"] == "raylet" for each in psutil.process_iter(["name"])):
        raise InputError(
            f"This machine is no node of the Ray cluster at {address}. Run pointflow on one, or "
            "make it one that takes no work: `pointflow node THIS_HOST --join HEAD:PORT --cpus 0`."
        )
    try:
        join_cluster(address)
    except Exception as error:  # Ray's errors for a token, a version and a node share no base
        cause = " ".join(str(error.__cause__ or error).split()).rstrip(".")
        raise InputError(
            f"Cannot join the Ray cluster at {address}: {cause}. {mend}, RAY_AUTH_TOKEN, and that "
            "this machine has the cluster's versions of Ray and Python."
        ) from None


@dataclass(frozen=True)
class Share:
    """What one worker reserves."""

    cpus: int
    gpus: float = 0

    @classmethod
    def of_machine(cls, workers: int, gpus: int) -> Self:
        """With more workers than GPUs, they share them."""
        return cls(1, math.floor(1000 / math.ceil(workers / gpus)) / 1000 if gpus else 0)

    def __str__(self) -> str:
        return f"{self.cpus} CPU" + (f" and {self.gpus:g} GPU" if self.gpus else "")

    def places(self) -> int:
        """How many such workers the cluster could hold, were it idle."""
        return sum(
            min(cpus // self.cpus, gpus * math.floor(1 / self.gpus) if self.gpus else cpus)
            for cpus, gpus in _nodes()
        )

    def is_free(self) -> bool:
        """Whether other jobs leave this much."""
        import ray

        free = ray.available_resources()
        return free.get("CPU", 0) >= self.cpus and free.get("GPU", 0) >= self.gpus


def default_workers(runtime: Runtime) -> int:
    """One for each GPU; or, with none, for each node."""
    least = least_share(runtime)
    return least.places() if least.gpus or runtime.cpus_per_worker else len(_nodes())


def share_of(runtime: Runtime, workers: int) -> Share:
    """Unless told, CPUs are divided among the cluster's GPUs; or, with none, among the workers."""
    least = least_share(runtime)
    if runtime.cpus_per_worker:
        return least
    needed = max(workers, least.places() if least.gpus else 0)
    most = max((cpus for cpus, _ in _nodes()), default=1)
    shares = (Share(cpus, least.gpus) for cpus in range(most, 1, -1))
    return next((share for share in shares if share.places() >= needed), least)


class Vigil:
    """Keeps a wait for the cluster from being silent, and a hopeless one from being long."""

    def __init__(self, share: Share, seconds: float) -> None:
        self.share, self.seconds = share, seconds
        self._short_since: float | None = None

    def check(self, workers: int) -> bool:
        """Whether the cluster is large enough. Raises once it has long been too small."""
        if (places := self.share.places()) >= workers:
            self._short_since = None
            return True
        shortage = (
            f"The cluster has room for {places} of the {workers} workers, with {self.share} each"
        )
        if self._short_since is None:
            self._short_since = time.monotonic()
            if self.seconds:
                tell(f"{shortage}. Waiting up to {self.seconds:g} s for more nodes.")
        if time.monotonic() - self._short_since >= self.seconds:
            raise InputError(
                f"{shortage}. Add nodes, or lower `workers`, runtime.cpus_per_worker or "
                "runtime.gpus_per_worker. If the cluster grows on demand, raise runtime.wait."
            )
        return False


def cannot_start(error: Exception) -> InputError:
    cause = next((line for line in str(error).splitlines()[::-1] if "Error: " in line), error)
    return InputError(
        f"A node cannot run pointflow ({cause}). Install on it the same pointflow as here."
    )


def tell(news: str) -> None:
    print(news, file=sys.stderr, flush=True)


def least_share(runtime: Runtime) -> Share:
    gpus = runtime.gpus_per_worker
    if gpus is None:
        gpus = int(any(gpus for _, gpus in _nodes()))
    return Share(runtime.cpus_per_worker or 1, gpus)


def _nodes() -> list[tuple[int, int]]:
    """The CPUs and GPUs of each node that takes work."""
    import ray

    alive = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return [(int(has["CPU"]), int(has.get("GPU", 0))) for has in alive if has.get("CPU", 0) >= 1]
