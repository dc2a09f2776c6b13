"""Settings of the process itself, whose defaults make training on a CPU several times slower."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4

# `keep_freed_memory` for a new process. One arena, since the others hand large blocks back anyway.
KEEP_FREED_MEMORY = {
    "MALLOC_TRIM_THRESHOLD_": str(2**62),
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_ARENA_MAX": "1",
}


def keep_freed_memory() -> None:
    """glibc gives a large tensor's pages back, and every step then faults them all in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, -1)
        mallopt(_M_MMAP_MAX, 0)


def spin_briefly() -> None:
    """Call this before importing torch.

    Its threads spin for milliseconds as they wait for each other. On cores that another process
    uses too, they spin through the very turn that the awaited thread needs.
    """
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")


def keep_to_allocation() -> None:
    """Uses only a Slurm job's own CPUs and GPUs, even where Slurm does not enforce that.

    Call this before importing torch or pyarrow, which size their thread pools by it.
    """
    job = os.environ
    if "SLURM_JOB_ID" not in job:
        return
    if cpus := job.get("SLURM_CPUS_PER_TASK") or job.get("SLURM_CPUS_ON_NODE"):
        job.setdefault("OMP_NUM_THREADS", cpus)
    job.setdefault(
        "CUDA_VISIBLE_DEVICES", job.get("SLURM_STEP_GPUS", job.get("SLURM_JOB_GPUS", ""))
    )
