"""Describes the hardware and the installed libraries."""

import platform
from collections.abc import Iterable
from importlib.metadata import PackageNotFoundError, version

import torch

from pointflow.training.hardware import processor


def devices() -> dict[torch.device, str]:
    instructions, threads = torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    found = {torch.device("cpu"): f"{processor()}, {instructions}, {threads}-thread"}
    for index in range(torch.cuda.device_count()):
        gpu = torch.cuda.get_device_properties(index)
        description = f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory / 2**30:.0f} GiB"
        found[torch.device("cuda", index)] = description
    return found


def versions(libraries: Iterable[str]) -> str:
    listed = [f"{name} {_version(name)}" for name in libraries]
    return ", ".join([f"Python {platform.python_version()}", *listed])


def _version(library: str) -> str:
    try:
        return version(library)
    except PackageNotFoundError:
        return "not installed"
