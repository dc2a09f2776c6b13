"""Checkpoints: one safetensors file for each seed, in a locked folder that DVC does not clear."""

import json
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError
from torch import nn

from pointflow.errors import InputError
from pointflow.records import Metrics, Run
from pointflow.storage import Location, remove_folder, write_file
from pointflow.tasks.task import Weights


class Position(BaseModel):
    """How far a run has come. Samples, rates and randomness all follow from `step`."""

    format_version: int = 1
    run: Run
    step: int = 0
    epoch_sums: Metrics = {}
    epoch_samples: int = 0
    epoch_seconds: float = 0.0
    best_score: float | None = None


@contextmanager
def claim(folder: Location, lock_file: Path, on_wait: Callable[[], None]) -> Iterator[str]:
    """Locks `folder`, and removes it if the block succeeds.

    Yields a name for this attempt at training, which stays the same when the attempt is resumed.
    """
    lock = FileLock(lock_file)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        on_wait()
        lock.acquire()
    try:
        if not (folder / "attempt").exists():
            write_file(folder / "attempt", uuid.uuid4().hex)
        yield (folder / "attempt").read_bytes().decode()
        remove_folder(folder)
    finally:
        lock.release()


def snapshot(model: nn.Module) -> Weights:
    return {
        key: value.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for key, value in model.state_dict().items()
    }


def save_checkpoint(
    path: Location,
    position: Position,
    model: nn.Module,
    optimiser: torch.optim.Optimizer,
    best: Weights,
) -> None:
    parts = {"model": snapshot(model), "best": best, **optimiser.state_dict()["state"]}
    tensors = {
        f"{part}/{key}": value.contiguous()
        for part, values in parts.items()
        for key, value in values.items()
    }
    write_file(path, safetensors.torch.save(tensors, {"position": position.model_dump_json()}))


def restore_checkpoint(
    path: Location, model: nn.Module, optimiser: torch.optim.Optimizer
) -> tuple[Position, Weights]:
    """Loads `model` and `optimiser`, and returns the position and the best weights so far."""
    parts: dict[str, Any] = defaultdict(dict)
    with suppress(safetensors.SafetensorError, ValidationError):
        for name, tensor in safetensors.torch.load(stored := path.read_bytes()).items():
            part, _, key = name.partition("/")
            parts[part][key] = tensor.clone()
        # The library reads metadata only from a local file. The JSON header follows its length.
        header = json.loads(stored[8 : 8 + int.from_bytes(stored[:8], "little")])
        position = Position.model_validate_json(header["__metadata__"]["position"])
        model.load_state_dict(parts["model"])
        state = {int(part): values for part, values in parts.items() if part.isdigit()}
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
        return position, parts["best"]
    raise InputError(f"The checkpoint {path} is damaged. Delete it to train from the start.")
