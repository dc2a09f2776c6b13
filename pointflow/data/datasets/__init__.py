"""Folder layouts. A dataset lists its files, then turns each into rows for the shards."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from pointflow.data.repairs import Repair
from pointflow.data.shards import Row
from pointflow.records import Facts


@dataclass(frozen=True)
class Source:
    """A file, or one sample's folder, with what its place in the layout says about it."""

    path: Path
    name: str
    split: str  # train, validation, test or unlabelled
    label: int = -1
    group: str = ""


@dataclass(frozen=True)
class Survey:
    sources: list[Source]
    classes: list[str]
    features: list[str] = field(default_factory=list)  # per-point columns besides xyz
    facts: Facts = field(default_factory=dict)  # whatever else a task needs to know
    notes: list[str] = field(default_factory=list)  # what was skipped or decided, for the user
    shard_bytes: int | None = None  # an estimate, for checking the free space


class Dataset(ABC):
    """Built with its folder's path, and its other keys in params.yaml as keyword arguments."""

    @abstractmethod
    def survey(self) -> Survey:
        """Lists the files, in an order that is the same on every machine."""

    @abstractmethod
    def rows(self, source: Source) -> Iterable[Row | Repair]:
        """Reads one source, and says what it mended. This may run in another process."""

    def companions(self, source: Source) -> list[Path] | None:
        """What `rows` reads besides `source.path`. None is every file that is no source."""
        return None
