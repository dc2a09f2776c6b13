"""Runs a job on Ray Train's workers. Import this only once `local_ray` has started Ray."""

import math
import time
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Thread
from typing import Any

import ray.train
import ray.train.torch
import torch
import torch.distributed as dist
from ray.exceptions import RayError
from ray.train.backend import Backend
from ray.util.queue import Empty, Queue

from pointflow.errors import InputError
from pointflow.runtime.ray_session import worker_died
from pointflow.training.events import Event, Job, Notify, Outcome, Progress
from pointflow.training.team import Team

_PROGRESS_SECONDS = 0.25


class _NoRendezvous(Backend):
    share_cuda_visible_devices = True


class _OwnRendezvous(ray.train.torch.TorchConfig):
    """Ray's rendezvous store listens on every interface, so our workers meet in a file."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoRendezvous


@dataclass(frozen=True)
class _Finished:
    outcome: Any


def run_on_workers(
    job: Job[Outcome], workers: int, gpus: int, folder: Path, notify: Notify
) -> Outcome:
    """Returns the leader's outcome. With more workers than GPUs, they share them."""
    messages = Queue(actor_options={"num_cpus": 0})
    backend = "nccl" if gpus >= workers else "gloo"
    threads = max(1, torch.get_num_threads() // workers)
    gpu_share = math.floor(1000 / math.ceil(workers / gpus)) / 1000 if gpus else 0
    trainer = ray.train.torch.TorchTrainer(
        partial(_work, job, messages, backend, folder / "rendezvous", threads),
        torch_config=_OwnRendezvous(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=workers, use_gpu=gpus > 0, resources_per_worker={"CPU": 1, "GPU": gpu_share}
        ),
        run_config=ray.train.RunConfig(name="train", storage_path=str(folder)),
    )
    # Off the main thread, Ray Train does not install its Ctrl-C handler, which exits with 0.
    fitted: Future[None] = Future()
    Thread(target=_fit, args=(trainer, fitted), daemon=True).start()

    finished = None
    while not (fitted.done() and messages.empty()):
        with suppress(Empty):
            message = messages.get(timeout=0.2)
            if isinstance(message, Exception):
                raise message
            if isinstance(message, _Finished):
                finished = message
            else:
                notify(message)
    if finished:
        return finished.outcome
    error = fitted.exception()
    failures = getattr(error, "worker_failures", {}).values()
    if error and not any(_is_death(failure) for failure in failures):
        raise error
    raise worker_died(folder)


def _fit(trainer: ray.train.torch.TorchTrainer, fitted: Future[None]) -> None:
    try:
        trainer.fit()
        fitted.set_result(None)
    except BaseException as error:
        fitted.set_exception(error)


def _is_death(failure: Exception) -> bool:
    """A worker that is killed fails its health check, and the others lose their connection."""
    lost_peer = "Connection closed by peer" in str(failure) or "reset by peer" in str(failure)
    return lost_peer or isinstance(getattr(failure, "health_check_failure", failure), RayError)


def _work(job: Job[Any], messages: Queue, backend: str, rendezvous: Path, threads: int) -> None:
    context = ray.train.get_context()
    team = Team(context.get_world_rank(), context.get_world_size(), ray.train.torch.get_device())
    torch.set_num_threads(threads)
    dist.init_process_group(backend, rendezvous.as_uri(), rank=team.rank, world_size=team.size)
    quiet_until = 0.0

    def notify(event: Event) -> None:
        nonlocal quiet_until
        if team.leads and not (isinstance(event, Progress) and time.monotonic() < quiet_until):
            messages.put(event)
            if isinstance(event, Progress):
                quiet_until = time.monotonic() + _PROGRESS_SECONDS

    try:
        outcome = job(team, notify)
    except (InputError, OSError) as error:
        messages.put(error)
        raise
    if team.leads:
        messages.put(_Finished(outcome))
    dist.destroy_process_group()
