"""What the reader needs of each of SUN RGB-D's layouts."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pointflow.data.datasets import Source
from pointflow.data.frames.frame import Frame
from pointflow.data.repairs import Repair


@dataclass(frozen=True)
class Listing:
    sources: list[Source]  # the frames that have all their files
    missing: dict[str, Path]  # for each of the others, a file that it lacks
    notes: list[str]
    published: bool  # whether these can be SUN RGB-D's own frames


class Layout(ABC):
    title: ClassVar[str]

    def __init__(self, root: Path, version: str) -> None:
        self.root, self.version = root, version

    @abstractmethod
    def list_frames(self) -> Listing: ...

    @abstractmethod
    def read(self, source: Source, repairs: list[Repair]) -> tuple[Frame, list[str]]:
        """The frame with boxes of all kinds but no labels, and each box's class name."""

    def companions(self, source: Source) -> list[Path]:
        """What `read` needs besides `source.path`."""
        return []
