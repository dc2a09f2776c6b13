"""Segments a scan of any size, a block at a time."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import torch
from torch import nn

from pointflow.data import formats
from pointflow.data.repairs import Repair
from pointflow.data.scans import blocks
from pointflow.data.scans.features import only_sources
from pointflow.tasks.segmentation import Found, Segmentation


class Scan:
    """A file that can be read in runs is, and any other is read whole."""

    def __init__(self, source: Path | formats.Cloud, name: str) -> None:
        self.name = name
        self.repairs: list[Repair] = []
        if isinstance(source, Path) and (size := formats.count(source)) is not None:
            self.size, self._runs = size, formats.stream(source)
        else:
            cloud = formats.read(source) if isinstance(source, Path) else source
            self.size, self._runs = len(cloud.xyz), iter([cloud])

    def label(
        self, task: Segmentation, model: nn.Module, device: torch.device, scratch: Path
    ) -> Iterator[Found]:
        """Each finite point once."""
        runs = (only_sources(run, task.facts["features"], self.name) for run in self._runs)
        with closing(blocks.blocks(runs, scratch, task.margin, blocks.BLOCK_POINTS)) as parts:
            for block in parts:
                yield from task.label(model, block, self.name, device, self.repairs)
