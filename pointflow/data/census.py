"""Counts what ingest writes, in the user's terms: samples and boxes, or scans and points."""

from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa

from pointflow.data.splits import SPLITS

_NAMED = 20  # classes, in one note


class Census:
    def __init__(self, classes: list[str], things: str = "samples") -> None:
        """`things` is what rows with boxes are, in the plural."""
        self.classes, self.things = classes, things
        self._boxes: dict[str, np.ndarray] = {}  # by split: each class's
        self._boxless = 0
        self.rows: Counter[str] = Counter()
        self._scans: dict[str, set[str]] = defaultdict(set)
        self._points: dict[str, np.ndarray] = {}  # by split: the unlabelled, then each class's

    def add(self, batch: pa.RecordBatch) -> None:
        splits = batch["split"].to_pylist()
        self.rows.update(splits)
        if "origin" in batch.schema.names:
            self._add_tiles(splits, batch)
        elif {"boxes", "labels"} <= set(batch.schema.names):
            self._add_boxes(splits, batch)

    def summary(self) -> str:
        splits = [split for split in SPLITS if self.rows[split]]
        sizes = [f"{self.rows[split]:,} {split}" for split in splits]
        if self._scans:
            sizes = [
                f"{self._points[split].sum():,} {split} points "
                f"of {_count(len(self._scans[split]), 'scan', 'scans')}"
                for split in splits
            ]
        elif self._boxes:
            sizes = [
                _count(self.rows[split], f"{split} {self.things[:-1]}", f"{split} {self.things}")
                + f" with {_count(self._boxes[split].sum(), 'box', 'boxes')}"
                for split in splits
            ]
        return f"{', '.join(sizes)}, in {_count(len(self.classes), 'class', 'classes')}"

    def gaps(self) -> list[str]:
        """Notes on the points, boxes and classes that cannot be learnt, or cannot be scored."""
        labelled = {split: each for split, each in self._points.items() if split != "unlabelled"}
        notes = []
        if ignored := sum(counts[0] for counts in labelled.values()):
            notes.append(f"Points in no class, which are seen but not scored: {ignored:,}.")
        if self._boxless:
            notes.append(
                f"{self.things.capitalize()} with no box, which are kept: {self._boxless:,}."
            )
        by_class = self._boxes or {split: counts[1:] for split, counts in labelled.items()}
        for split in ("train", "test") if by_class else ():
            if split not in by_class:
                notes.append(f"There is nothing to {split} on.")
            elif lacking := [self.classes[i] for i in np.flatnonzero(by_class[split] == 0)]:
                more = f" and {len(lacking) - _NAMED:,} more" if len(lacking) > _NAMED else ""
                notes.append(
                    f"Classes with nothing to {split} on: {', '.join(lacking[:_NAMED])}{more}."
                )
        return notes

    def _add_tiles(self, splits: list[str], batch: pa.RecordBatch) -> None:
        for split, name, labels in zip(splits, batch["name"], batch["label"], strict=True):
            self._scans[split].add(name.as_py())
            counts = np.bincount(np.from_dlpack(labels.values) + 1, None, len(self.classes) + 1)
            self._points[split] = self._points.get(split, 0) + counts

    def _add_boxes(self, splits: list[str], batch: pa.RecordBatch) -> None:
        for split, labels in zip(splits, batch["labels"].to_pylist(), strict=True):
            counts = np.bincount(np.array(labels, int), None, len(self.classes))
            self._boxes[split] = self._boxes.get(split, 0) + counts
            self._boxless += not labels and split != "unlabelled"


def _count(number: int, one: str, many: str) -> str:
    return f"{number:,} {one if number == 1 else many}"
