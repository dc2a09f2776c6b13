"""Lists devices and versions, and checks each kernel against its reference."""

import platform

import torch

from pointflow.errors import InputError
from pointflow.ops import dispatch
from pointflow.runtime.machine import devices, versions
from pointflow.runtime.trials import TRIALS, Trial
from pointflow.stages.display import say

_LIBRARIES = ("pointflow", "torch", "numba", "triton", "numpy", "pyarrow", "ray", "mlflow", "dvc")
_FAILED = "FAILED"


def doctor() -> None:
    say(f"{platform.platform()}\n{versions(_LIBRARIES)}")
    if dispatch.choice() == "reference":
        say("POINTFLOW_OPS=reference is set, so other commands use none of these kernels.")
    say("A kernel compiles on its first use, so the first check takes a minute or two.")
    failures, width = 0, max(len(trial.name) for trial in TRIALS)
    for device, description in devices().items():
        say(f"\n{device}: {description}")
        for trial in TRIALS:
            verdict = _verdict(trial, device)
            failures += verdict.startswith(_FAILED)
            say(f"  {trial.name:<{width}}  {verdict}")
    if not torch.cuda.is_available():
        reason = "finds no NVIDIA GPU" if torch.version.cuda else "was built without CUDA"
        say(f"\nNo GPU kernel was checked: this torch {reason}.")
    if failures:
        raise InputError(
            f"{failures} of the checks failed. Set POINTFLOW_OPS=reference to run without the "
            "kernels, and report this output."
        )


def _verdict(trial: Trial, device: torch.device) -> str:
    try:
        if not trial.has_kernel(device):
            return "no kernel: runs in plain torch"
        trial.check(device)
    except Exception as error:  # a compiler or a driver can fail in any way
        return f"{_FAILED}: {type(error).__name__}: {' '.join(str(error).split())}"
    return "ok"
