"""What the layouts of labelled scans share."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from pointflow.config.datasets import SceneSettings
from pointflow.data.datasets import Dataset, Source, Survey
from pointflow.data.formats import Cloud
from pointflow.data.repairs import Repair
from pointflow.data.scans import to_tiles
from pointflow.data.scans.blocks import Block
from pointflow.data.shards import Row
from pointflow.records import Facts


class Scenes(Dataset):
    """Each source is one scan."""

    def __init__(self, path: Path, settings: SceneSettings) -> None:
        self.path = path
        self.facts: Facts = {"normal_neighbours": settings.normal_neighbours}
        self.features = ["colour"] if settings.features is None else settings.features

    @abstractmethod
    def read(self, source: Source, repairs: list[Repair]) -> tuple[Cloud, np.ndarray | None]:
        """The points, and their class indices if they have any. Adds to `repairs`."""

    def splits(self, source: Source, tiles: int) -> Iterable[str]:
        """The split of each of a scan's tiles."""
        return [source.split] * tiles

    def describe(self, sources: list[Source], codes: dict[str, int], notes: list[str]) -> Survey:
        """`codes` has the classes in order, each with the label that stands for it in a file."""
        facts = self.facts | {"codes": list(codes.values())}
        return Survey(sources, list(codes), self.features, facts, notes)

    def rows(self, source: Source) -> Iterable[Row | Repair]:
        repairs: list[Repair] = []
        cloud, labels = self.read(source, repairs)
        return [*self.tiles(source, Block.whole(cloud), labels, repairs), *repairs]

    def tiles(
        self, source: Source, block: Block, labels: np.ndarray | None, repairs: list[Repair]
    ) -> Iterator[Row]:
        """The rows of a block's own points."""
        rows = to_tiles(block.cloud, source.name, self.features, self.facts, labels, repairs, block)
        rows = [row for row in rows if row["split"] != "margin"]
        for row, split in zip(rows, self.splits(source, len(rows)), strict=True):
            yield row | {"split": split, "group": source.group}
