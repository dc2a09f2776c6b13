"""The host's side of a kernel: sizing, uploading and launching, without waiting for the GPU."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor


def largest(offsets: list[int]) -> int:
    """The number of points in the largest cloud."""
    return max((stop - start for start, stop in pairwise(offsets)), default=0)


def upload(numbers: Sequence[Any], device: torch.device) -> Tensor:
    """Integers, or equally long rows of them, as an int64 tensor on `device`."""
    # A copy from memory that is not pinned may wait for the work already queued.
    table = torch.tensor(numbers, dtype=torch.int64, device="cpu", pin_memory=device.type == "cuda")
    return table.to(device, non_blocking=True)


def launch(kernel: Any, programs: int, *arguments: Any, **constants: Any) -> None:
    """Runs `programs` instances of a kernel, on the device of the tensor that comes first."""
    if programs == 0:
        return
    first = arguments[0][0] if isinstance(arguments[0], tuple) else arguments[0]
    # Triton launches on the current device, wherever the tensors are.
    with torch.cuda.device_of(first):
        kernel[(programs,)](*arguments, **constants)
