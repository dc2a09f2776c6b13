"""One worker of a team, as a Ray actor."""

import os
import socket
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import psutil
import ray
import torch
import torch.distributed as dist

from pointflow.errors import InputError
from pointflow.runtime.briefing import node_address
from pointflow.runtime.luggage import Luggage
from pointflow.runtime.node_cache import Sandbox
from pointflow.training.events import Event, Job, Progress
from pointflow.training.jobs import run_job
from pointflow.training.stopping import STOP, Stopped
from pointflow.training.team import Team

# A worker with no test samples waits out the whole evaluation. It is Ray that notices a death.
_PATIENCE = timedelta(hours=24)
_LOST_PEER = ("closed by peer", "reset by peer", "Broken pipe", "Connection refused")


class Lost(Exception):
    """A worker has died, or its node."""


class Worker:
    """`poll` runs beside the other methods, which run one after another."""

    def __init__(self) -> None:
        self.events: deque[Event] = deque()
        self.sandbox: Sandbox | None = None

    def call(self, method: str, *arguments: Any) -> Any:
        """Returns the errors that we foresee. Raised, they would be wrapped in Ray's traceback."""
        step: Callable[..., Any] = getattr(self, method)
        try:
            return step(*arguments)
        except (InputError, OSError) as error:
            return InputError(self.sandbox.as_on_driver(str(error))) if self.sandbox else error
        except Stopped as stopped:
            return stopped
        except RuntimeError as error:
            if isinstance(error, dist.DistError) or any(each in str(error) for each in _LOST_PEER):
                return Lost(str(error))
            raise

    def take(self, job: Job[Any] | Luggage) -> None:
        if isinstance(job, Luggage):
            self.sandbox = job.briefing.follow()
            job = job.open(self.sandbox)
        self.job = job

    def host(self) -> tuple[str, int]:
        """Opens the rendezvous on the node's own address. By itself, torch would listen on all."""
        host = node_address()
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, 0), family=family)
        port = listener.getsockname()[1]
        self.rendezvous = dist.TCPStore(
            host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        return host, port

    def meet(self, rank: int, size: int, place: str | tuple[str, int], own_gpu: bool) -> None:
        """`place` is a file, or what `host` returned."""
        self.team = Team(rank, size, _device())
        if size == 1:
            return
        # gloo would go by the host's name, which in a container often stands for loopback.
        for name, addresses in psutil.net_if_addrs().items():
            if any(each.address == node_address() for each in addresses):
                os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
        store = dist.FileStore(place, size) if isinstance(place, str) else dist.TCPStore(*place)
        # Objects travel by gloo even then, so that gathering them does not wait for the GPU.
        backend = "cpu:gloo,cuda:nccl" if own_gpu else "gloo"
        dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=_PATIENCE)
        # NCCL connects only when first used, and only the meeting has a deadline.
        self.team.sum({"present": 1})["present"].item()

    def work(self, threads: int) -> Any:
        torch.set_num_threads(threads)
        _device()  # Both are settings of the thread.
        outcome = run_job(self.job, self.team, self._notify)
        return outcome if self.team.leads else None

    def poll(self, stop: bool) -> tuple[list[Event], bool]:
        """What has happened since the last poll, and whether a `stop` will be heeded."""
        events = [self.events.popleft() for _ in range(len(self.events))]
        later = [*events[1:], None]
        news = [
            event
            for event, following in zip(events, later, strict=False)
            if not (isinstance(event, Progress) and isinstance(following, Progress))
        ]
        return news, STOP.ask() if stop else True

    def _notify(self, event: Event) -> None:
        if self.team.leads:
            self.events.append(event)


def _device() -> torch.device:
    """Selects the GPU that Ray gave. The node's others stay visible, for NCCL to reach directly."""
    if not (given := ray.get_gpu_ids()):
        return torch.device("cpu")
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    index = visible.split(",").index(str(given[0])) if visible else int(given[0])
    torch.cuda.set_device(index)
    return torch.device("cuda", index)
