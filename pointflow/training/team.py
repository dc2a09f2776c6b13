"""The workers that run one job together. A team of one needs no process group."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from pointflow.training.synced_norm import synchronise_norms

Value = TypeVar("Value")


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@dataclass(frozen=True)
class Team:
    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=default_device)

    @property
    def leads(self) -> bool:
        return self.rank == 0

    @property
    def hardware(self) -> str:
        if self.device.type == "cuda":
            return f"{self.size} x {torch.cuda.get_device_name(self.device)}"
        return f"{self.size} x {torch.get_num_threads()}-thread CPU"

    def replicate(self, model: nn.Module, sync_norm: bool = False) -> nn.Module:
        """`model`, with its gradients averaged over the team. `sync_norm` changes it in place."""
        if self.size == 1:
            return model
        _keep_gloo_from_interrupting()
        if sync_norm:
            synchronise_norms(model)
        # With `device_ids`, it would move the batch's offsets to the GPU.
        return DistributedDataParallel(
            model,
            broadcast_buffers=False,
            find_unused_parameters=True,  # a user's model may skip a branch
            gradient_as_bucket_view=True,
        )

    def follow_leader(self, model: nn.Module) -> None:
        """Gives everyone the leader's running statistics, which are the ones that get saved."""
        for buffer in model.buffers() if self.size > 1 else ():
            dist.broadcast(buffer, src=0)

    def sum(self, scalars: Mapping[str, Tensor | float]) -> dict[str, Tensor]:
        totals = torch.empty(len(scalars), device=self.device)
        for index, value in enumerate(scalars.values()):
            totals[index].fill_(value)  # assigning a number would wait for a GPU
        if self.size > 1:
            dist.all_reduce(totals)
        return dict(zip(scalars, totals, strict=True))

    def gather(self, value: Value) -> list[Value]:
        """Everyone's value, in the order of their ranks."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values


def _keep_gloo_from_interrupting() -> None:
    """Makes gloo's socket thread wait for its turn on a core, as Linux's batch threads do.

    Otherwise a quick reply lets it displace the sender, on whose lock it then spins for the rest
    of its turn.
    """
    for name in Path("/proc/self/task").glob("*/comm"):
        with suppress(OSError):  # a thread may have ended
            if name.read_text() == "gloo_tcp_loop\n":
                os.sched_setscheduler(int(name.parent.name), os.SCHED_BATCH, os.sched_param(0))
