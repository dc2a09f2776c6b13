"""Labels one file, and writes the result. This may run in another process."""

import tempfile
import uuid
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from pointflow.data import formats
from pointflow.data.formats import kitti
from pointflow.data.frames.description import describe, shared_files
from pointflow.data.frames.pictures import locate
from pointflow.data.frames.reading import is_frame_file
from pointflow.data.repairs import summarise
from pointflow.errors import InputError
from pointflow.prediction.documents import to_document
from pointflow.prediction.ledger import Summary
from pointflow.prediction.predictor import Predictor
from pointflow.prediction.scans import Scan
from pointflow.storage import write_json
from pointflow.tasks.segmentation import Segmentation

_RUN = 2**20


class Work(NamedTuple):
    source: Path
    target: Path  # in a folder of its own


@dataclass(frozen=True)
class Labeller:
    model: Path
    seed: int | None
    allow: tuple[str, ...]
    options: dict[str, Any]
    attempt: str = field(default_factory=lambda: uuid.uuid4().hex)  # The folder may be retrained.
    on_progress: Callable[[float], None] = lambda share: None  # of one scan, in this process only

    def __reduce__(self) -> tuple[Any, ...]:
        options = self.options | self.option_files
        return Labeller, (self.model.absolute(), self.seed, self.allow, options, self.attempt)

    @property
    def option_files(self) -> dict[str, Path]:
        """As paths, which is how a cluster's node knows to look for its own copies."""
        vectors = self.options.get("vectors")
        return {"vectors": Path(vectors)} if isinstance(vectors, str | Path) else {}

    @property
    def predictor(self) -> Predictor:
        return _load(self.model, self.seed, self.allow, self.attempt)

    def __call__(self, work: Work) -> Summary | str:
        """Returns what is wrong with a bad file, so that the others are still labelled."""
        work.target.parent.mkdir(parents=True, exist_ok=True)
        try:
            if isinstance(task := self.predictor.task, Segmentation):
                with tempfile.TemporaryDirectory(dir=work.target.parent.parent) as scratch:
                    return self._segment(task, work, Path(scratch))
            return self._describe(work)
        except InputError as error:
            return str(error)

    def _describe(self, work: Work) -> Summary:
        document = to_document(self.predictor.predict(work.source, **self.options))
        write_json(work.target, document)
        if "boxes" in document:
            return Summary(counts=Counter(box["label"] for box in document["boxes"]))
        label = document["label"]
        return Summary(label=label, confidence=document.get("confidence"), counts={label: 1})

    @torch.no_grad()
    def _segment(self, task: Segmentation, work: Work, scratch: Path) -> Summary:
        scan, counts = Scan(work.source, str(work.source)), Counter[str]()
        codes = _on_disk(scratch / "codes", np.int32(-1), scan.size)
        confidence = _on_disk(scratch / "confidence", np.float32(0), scan.size)
        for part in scan.label(task, self.predictor.model, self.predictor.device, scratch):
            codes[part.rows], confidence[part.rows] = part.codes, part.confidence
            for code, count in zip(*np.unique(part.codes, return_counts=True), strict=True):
                counts[task.names[code]] += int(count)
            self.on_progress(counts.total() / scan.size)
        notes = summarise(scan.repairs)
        if kept := formats.write_labelled(work.source, work.target, codes, confidence):
            notes.append(f"Noise and withheld points that kept their class: {kept:,}.")
        return Summary(counts=counts, notes=notes)


def files_of(source: Path) -> list[Path]:
    """All that labelling it reads."""
    if is_frame_file(source):
        frame = describe(source)[0]
        images = [locate(source, frame.colour), locate(source, frame.depth)]
        return [source, *images, *shared_files(source)]
    if source.suffix.lower() == ".bin":
        return [source, *kitti.companions(source).values()]
    return [source]


@lru_cache(maxsize=1)
def _load(folder: Path, seed: int | None, allow: tuple[str, ...], attempt: str) -> Predictor:
    """A worker gets a new `Labeller` with each file, and keeps the model between them."""
    return Predictor(folder, seed, allow)


def _on_disk(path: Path, value: np.generic, size: int) -> np.ndarray:
    """Written out first, since a disk that fills under a mapped file ends the process."""
    with path.open("wb") as file:
        for start in range(0, size, _RUN):
            file.write(np.full(min(_RUN, size - start), value).data)
    return np.memmap(path, value.dtype, "r+")
