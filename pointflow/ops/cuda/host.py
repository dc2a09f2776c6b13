"""Hands data and work to a GPU, and never waits for it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def upload(numbers: Sequence[Any], device: torch.device) -> Tensor:
    """Integers, or equally long rows of them, as an int64 tensor on `device`."""
    # A copy from memory that is not pinned may wait for the work already queued.
    table = torch.tensor(numbers, dtype=torch.int64, device="cpu", pin_memory=device.type == "cuda")
    return table.to(device, non_blocking=True)


def launch(kernel: Any, programs: int, first: Tensor, *arguments: Any, **constants: Any) -> None:
    """Runs `programs` instances of a kernel, on the device of its first argument."""
    if programs == 0:
        return
    # Triton launches on the current device, wherever the tensors are.
    with torch.cuda.device_of(first):
        kernel[(programs,)](first, *arguments, **constants)
