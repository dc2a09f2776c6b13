"""Arrow shards: written as a stream of record batches, read memory-mapped without copying."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from pointflow.errors import InputError
from pointflow.records import Manifest, ShardFile
from pointflow.storage import file_digest, json_digest

# Every row has a `name` and a `split`. Other values are scalars, or arrays of (N,) or (N, width).
Row = dict[str, Any]

SHARD_BYTES = 256 * 2**20


def to_record_batch(rows: Sequence[Row]) -> pa.RecordBatch:
    return pa.record_batch({key: _to_column([row[key] for row in rows]) for key in rows[0]})


def _to_column(values: list[Any]) -> pa.Array:
    if not isinstance(values[0], np.ndarray):
        return pa.array(values)
    packed = np.concatenate(values)
    items = pa.array(packed.reshape(-1))
    if packed.ndim == 2:
        items = pa.FixedSizeListArray.from_arrays(items, packed.shape[1])
    return pa.LargeListArray.from_arrays([0, *accumulate(map(len, values))], items)


def write_shards(
    folder: Path, batches: Iterable[pa.RecordBatch], shard_bytes: int = SHARD_BYTES
) -> list[ShardFile]:
    rows: dict[Path, int] = {}
    written = shard_bytes
    with ExitStack() as open_shard:
        for batch in batches:
            if written >= shard_bytes:
                open_shard.close()
                path = folder / f"{len(rows):05}.arrow"
                writer = open_shard.enter_context(pa.ipc.new_file(str(path), batch.schema))
                rows[path] = written = 0
            writer.write_batch(batch)
            rows[path] += batch.num_rows
            written += batch.nbytes
    return [ShardFile(name=path.name, rows=rows[path], sha256=file_digest(path)) for path in rows]


class Shards:
    """A dataset's rows, by number. Arrays are read-only views of the files."""

    def __init__(self, folder: Path, verify: bool = True) -> None:
        self.folder = folder
        self.manifest = Manifest.read(folder)
        self._batches: list[pa.RecordBatch] = []
        for file in self.manifest.files:
            if verify:
                self._verify(file)
            reader = pa.ipc.open_file(pa.memory_map(str(folder / file.name)))
            self._batches += map(reader.get_batch, range(reader.num_record_batches))
        self._starts = [0, *accumulate(batch.num_rows for batch in self._batches)]
        self._columns: dict[int, dict[str, Sequence[Any] | _Arrays]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # Workers map the files themselves, and trust the check already made.
        # Links are not followed, since the path also tells which project this is.
        return Shards, (self.folder.absolute(), False)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, row: int) -> Row:
        number = bisect_right(self._starts, row) - 1
        if number not in self._columns:
            batch = self._batches[number]
            self._columns[number] = {name: _view(batch[name]) for name in batch.schema.names}
        within = row - self._starts[number]
        return {name: column[within] for name, column in self._columns[number].items()}

    @property
    def digest(self) -> str:
        return json_digest(self.manifest.model_dump(exclude={"format_version"}))

    def column(self, name: str) -> np.ndarray:
        """One scalar of every row."""
        return np.array([value for batch in self._batches for value in batch[name].to_pylist()])

    def rows(self, split: str) -> np.ndarray:
        return np.flatnonzero(self.column("split") == split)

    def _verify(self, file: ShardFile) -> None:
        path = self.folder / file.name
        if path.is_file() and file_digest(path) == file.sha256:
            return
        cause = "is damaged: its checksum is not the manifest's" if path.exists() else "is missing"
        raise InputError(
            f"{path} {cause}. Restore it with `dvc checkout --force {self.folder}`, "
            f"or make it again with `pointflow ingest {self.folder.name}`."
        )


class _Arrays:
    """A list column as NumPy views."""

    def __init__(self, column: pa.LargeListArray) -> None:
        self.offsets = column.offsets.to_pylist()
        items, shape = column.values, (-1,)
        if pa.types.is_fixed_size_list(items.type):
            items, shape = items.values, (-1, items.type.list_size)  # type: ignore[assignment]
        self.items = items.to_numpy(zero_copy_only=False).reshape(shape)

    def __getitem__(self, row: int) -> np.ndarray:
        return self.items[self.offsets[row] : self.offsets[row + 1]]


def _view(column: pa.Array) -> Sequence[Any] | _Arrays:
    return _Arrays(column) if pa.types.is_large_list(column.type) else column.to_pylist()
