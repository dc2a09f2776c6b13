"""Sums up what pointflow stored: a set of shards, or a model folder."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from pointflow.data.census import Census
from pointflow.data.inspection import Problems, Summary
from pointflow.data.inspection.attributes import Attributes
from pointflow.data.shards import Shards
from pointflow.data.splits import SPLITS, leaked
from pointflow.records import Document, Manifest, ModelCard
from pointflow.storage import file_digest

_ENCODED = ("image", "depth")  # Their bytes have no range worth telling.


def holds(folder: Path, document: type[Document], suffix: str) -> bool:
    """Other programs write files of these names too, and ours may be damaged."""
    file = folder / document.file_name
    return file.is_file() and (
        any(folder.glob(f"*{suffix}")) or b'"format_version"' in file.read_bytes()
    )


def shards_summary(folder: Path, problems: Problems) -> Summary:
    manifest = Manifest.read(folder)
    whole = [
        folder / file.name
        for file in manifest.files
        if _is_whole(folder / file.name, file.sha256, "ingest", problems)
    ]
    census = Census(manifest.classes, manifest.facts.get("rows", "samples"))
    columns, size = Attributes(), len(manifest.classes)
    by_split: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(size, int))
    for batch in _batches(whole):
        census.add(batch)
        for name in batch.schema.names:
            if name not in _ENCODED:
                columns.add(name, _values(batch[name]))
        for key in {"label", "labels"}.intersection(batch.schema.names):
            splits = _values(batch["split"])
            for split in set(splits):
                labels = _values(batch[key].filter(pa.array(splits == split)))
                if labels.dtype.kind in "iu":
                    by_split[split] += np.bincount(labels[labels >= 0], None, size)[:size]
    if not problems.unreadable:
        problems.notes += census.gaps()
        for copy in leaked(Shards(folder, verify=False)):
            problems.count("Test samples that copy a training sample", copy)
    return {
        "kind": "shards",
        "holds": census.summary() if whole else None,
        "generated": manifest.generated,
        "files": len(manifest.files),
        "bytes": sum(file.stat().st_size for file in whole),
        "rows": manifest.counts,
        "features": manifest.features,
        "attributes": columns.summary(),
        "classes": [
            {"name": name} | {key: int(by_split[key][index]) for key in SPLITS if key in by_split}
            for index, name in enumerate(manifest.classes)
        ],
    }


def model_summary(folder: Path, problems: Problems) -> Summary:
    """From the card alone, so that nothing that the folder names is imported."""
    card = ModelCard.read(folder)
    for run in card.runs:
        _is_whole(folder / run.weights_file, run.weights_sha256, "train", problems)
    codes = dict(enumerate(card.facts.get("scans", card.facts).get("codes", [])))
    return {
        "kind": "model",
        "name": card.name,
        "task": card.settings.get("task"),
        "model": card.settings.get("model", {}).get("name"),
        "parameters": card.parameters,
        "dataset": card.settings.get("dataset"),
        "generated": card.generated,
        "features": card.facts.get("features"),
        "voxel": card.facts.get("voxel"),
        "classes": [
            {"name": name, "code": codes.get(index)}
            for index, name in enumerate(card.facts.get("classes", []))
        ],
        "runs": [
            {"epochs": len(run.history)}
            | run.model_dump(include={"id", "seed", "kept_epoch", "hardware"})
            | {"seconds": round(run.seconds, 1)}
            for run in card.runs
        ],
        "provenance": card.provenance,
        "settings": card.settings,
    }


def _is_whole(file: Path, digest: str, command: str, problems: Problems) -> bool:
    if file.is_file() and file_digest(file) == digest:
        return True
    cause = "is damaged: its checksum has changed" if file.exists() else "is missing"
    problems.unreadable.append(
        f"{file} {cause}. Restore it with `dvc checkout --force`, or `pointflow {command}` again."
    )
    return False


def _batches(files: list[Path]) -> Iterator[pa.RecordBatch]:
    for file in files:
        reader = pa.ipc.open_file(pa.memory_map(str(file)))
        yield from map(reader.get_batch, range(reader.num_record_batches))


def _values(column: pa.Array) -> np.ndarray:
    """Those of all its rows, end to end."""
    if isinstance(column, pa.LargeListArray):
        return _values(column.flatten())
    if isinstance(column, pa.FixedSizeListArray):
        return _values(column.flatten()).reshape(-1, column.type.list_size)
    return column.to_numpy(zero_copy_only=False)
