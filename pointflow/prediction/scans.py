"""Segments a scan of any size, a block at a time."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path

import torch
from torch import nn

from pointflow.config.datasets import METRES
from pointflow.data import formats
from pointflow.data.crs import unit_of
from pointflow.data.repairs import Repair
from pointflow.data.scans import blocks
from pointflow.data.scans.features import only_sources
from pointflow.tasks.segmentation import Found, Segmentation
from pointflow.training.sampling import prefetched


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
        first = next(self._runs)
        task, runs = self._in_own_unit(task, first.crs), chain([first], self._runs)
        stripped = (only_sources(run, task.facts["features"], self.name) for run in runs)
        with closing(blocks.blocks(stripped, scratch, task.margin, blocks.BLOCK_POINTS)) as parts:
            # The next block's features are worked out while the network labels this one.
            prepare = partial(
                task.label, model, name=self.name, device=device, repairs=self.repairs
            )
            yield from chain.from_iterable(prefetched(prepare, parts))

    def _in_own_unit(self, task: Segmentation, crs: str | None) -> Segmentation:
        """A model whose training files had a known unit also takes files that state another."""
        scans = task.facts["scans"]
        unit = unit_of(crs, self.name) if "unit" in scans else None
        if unit is None or METRES[unit] == scans["unit"]:
            return task
        self.repairs.append(Repair(f"Scans read in {unit}, as their CRS says", self.name))
        return task.with_facts({"scans": scans | {"unit": METRES[unit]}})
