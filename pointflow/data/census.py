"""Counts what ingest writes, in the user's terms: samples, or scans and their points."""

from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa

from pointflow.data.splits import SPLITS


class Census:
    def __init__(self, classes: list[str]) -> None:
        self.classes = classes
        self.rows: Counter[str] = Counter()
        self._scans: dict[str, set[str]] = defaultdict(set)
        self._points: dict[str, np.ndarray] = {}  # by split: the unlabelled, then each class's

    def add(self, batch: pa.RecordBatch) -> None:
        splits = batch["split"].to_pylist()
        self.rows.update(splits)
        if "origin" not in batch.schema.names:
            return
        for split, name, labels in zip(splits, batch["name"], batch["label"], strict=True):
            self._scans[split].add(name.as_py())
            counts = np.bincount(np.from_dlpack(labels.values) + 1, None, len(self.classes) + 1)
            self._points[split] = self._points.get(split, 0) + counts

    def summary(self) -> str:
        splits = [split for split in SPLITS if self.rows[split]]
        sizes = [f"{self.rows[split]:,} {split}" for split in splits]
        if self._scans:
            sizes = [
                f"{self._points[split].sum():,} {split} points "
                f"of {_count(len(self._scans[split]), 'scan', 'scans')}"
                for split in splits
            ]
        return f"{', '.join(sizes)}, in {_count(len(self.classes), 'class', 'classes')}"

    def gaps(self) -> list[str]:
        """Notes on the points and classes of scans that cannot be learnt, or cannot be scored."""
        labelled = {split: each for split, each in self._points.items() if split != "unlabelled"}
        notes = []
        if ignored := sum(counts[0] for counts in labelled.values()):
            notes.append(f"Points in no class, which are seen but not scored: {ignored:,}.")
        for split in ("train", "test") if labelled else ():
            if split not in labelled:
                notes.append(f"There is nothing to {split} on.")
            elif lacking := [self.classes[i] for i in np.flatnonzero(labelled[split][1:] == 0)]:
                notes.append(f"Classes with nothing to {split} on: {', '.join(lacking)}.")
        return notes


def _count(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"
