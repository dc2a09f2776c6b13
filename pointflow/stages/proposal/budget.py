"""What this machine can do, in the time that the user has.

Work is counted in core-seconds: its time on one core of the processor in docs/performance.md.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rich.filesize import decimal

from pointflow.stages.proposal.draft import Draft, Noted, counted

_CPU_MINUTES, _GPU_MINUTES = 30, 120
_SCALING = 0.7  # Speed grows as this power of the cores. It is a guess beyond two.
_MOST_CORES = 16  # that small batches can keep busy
_GPU_CORES = 40  # A guess: nothing has been timed on a GPU.
_MOST_EPOCHS = 1000
_SHORTEST = 5  # By default, a schedule shrinks to this fraction of the usual one, and no further.
_OVERHEAD = 45  # seconds, for the stages to start and the report to be drawn
_COPIES = 2  # of the shards, since DVC's cache holds one


@dataclass(frozen=True)
class Budget:
    cores: int
    gpus: int
    free_bytes: int
    minutes: float | None = None  # for training, if the user has said

    @classmethod
    def here(cls, project: Path, minutes: float | None) -> Self:
        import torch

        disk = next(folder for folder in (project, *project.parents) if folder.exists())
        free = shutil.disk_usage(disk).free
        return cls(torch.get_num_threads(), torch.cuda.device_count(), free, minutes)

    @property
    def hardware(self) -> str:
        return counted(self.gpus, "GPU") if self.gpus else counted(self.cores, "CPU core")

    @property
    def speed(self) -> float:
        """Core-seconds in a second."""
        return _GPU_CORES * self.gpus or min(self.cores, _MOST_CORES) ** _SCALING

    @property
    def work(self) -> float:
        """The core-seconds that training may take."""
        return 60 * (self.minutes or (_GPU_MINUTES if self.gpus else _CPU_MINUTES)) * self.speed

    @property
    def shard_bytes(self) -> float:
        """The most that leaves half of the free space."""
        return self.free_bytes / 2 / _COPIES

    def schedule(self, epoch_work: float, usual: int) -> tuple[Noted, float]:
        """The epochs, and their seconds."""
        fitting = int(self.work / epoch_work)
        if self.minutes:
            epochs = max(1, min(fitting, _MOST_EPOCHS))
        else:
            epochs = max(-(-usual // _SHORTEST), min(fitting, usual))
        seconds = epochs * epoch_work / self.speed
        short = f"; {usual} would learn more" if epochs < usual else ""
        return Noted(epochs, f"about {duration(seconds)}{short}"), seconds

    def estimates(self, draft: Draft) -> list[str]:
        needed = int(_COPIES * draft.shard_bytes)
        total = draft.ingest_seconds + draft.training_seconds + _OVERHEAD
        basis = "a guess at a GPU's speed" if self.gpus else "rates measured on another processor"
        return [
            f"Disk: about {decimal(needed)} for the shards and DVC's copy of them, "
            f"of {decimal(self.free_bytes)} free."
            + (" Make room first, or use another disk." if needed > self.free_bytes else ""),
            f"Time: about {duration(total)} on {self.hardware}, of which training takes "
            f"{duration(draft.training_seconds)}. This is an estimate, from {basis}. "
            "`--minutes` sets the training's length.",
        ]


def duration(seconds: float) -> str:
    if seconds < 100 * 60:
        return f"{max(1, round(seconds / 60))} min"
    return f"{seconds / 3600:,.0f} hours"
