"""A user's own module, which tests copy into a project. Files on a machine's disk steer it."""

import os
import signal
import time
from pathlib import Path

import torch

from pointflow.data.datasets.modelnet import ModelNet
from pointflow.models.pointnet import PointNet
from pointflow.storage import whole_file
from pointflow.training import checkpoints

DISK = Path("/dev/shm")
BRISK_STEPS = 6  # An epoch has four.


class Net(PointNet):
    """Under `dawdle`, each process takes a few steps, and then slows down to be struck."""

    steps = 0

    def load_pretrained(self):
        torch.nn.init.constant_(self.head.logits.bias, float(Path("bias.txt").read_text()))

    def forward(self, clouds):
        Net.steps += self.training
        if self.training and Net.steps > BRISK_STEPS and (DISK / "dawdle").exists():
            (DISK / f"dawdling-{os.getpid()}").touch()
            time.sleep(1)
        return super().forward(clouds)


class Shapes(ModelNet):
    """Reads a file that it does not declare, and notes where it ran."""

    def companions(self, source):
        return None

    def rows(self, source):
        (DISK / "ingested").touch()
        scale = float((self.path / "scale.txt").read_text())
        return [row | {"xyz": row["xyz"] * scale} for row in super().rows(source)]


def _write_or_die(path, content):
    with whole_file(path) as file:
        content = content.encode() if isinstance(content, str) else content
        file.write(content[:999])
        if (trigger := DISK / "die-writing").exists():
            trigger.unlink()
            file.flush()
            os.kill(os.getpid(), signal.SIGKILL)
        file.write(content[999:])


checkpoints.write_file = _write_or_die
