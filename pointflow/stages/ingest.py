"""Turns a dataset's raw files into shards: the same bytes for any number of workers."""

import shutil
from collections.abc import Container, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import accumulate
from pathlib import Path

import pyarrow as pa

from pointflow.config.project import GENERATED_MARK, Project
from pointflow.data.census import Census
from pointflow.data.datasets import Dataset, Source
from pointflow.data.repairs import Repair, summarise
from pointflow.data.shards import Row, Shards, to_record_batch, write_shards
from pointflow.data.splits import SPLITS, leaked
from pointflow.errors import InputError
from pointflow.records import Manifest
from pointflow.runtime.briefing import named_modules
from pointflow.runtime.parallel import parallel_stream
from pointflow.runtime.ray_map import Needs
from pointflow.stages.display import progress_bar, say
from pointflow.storage import whole_folder

# A chunk of files is one piece of work, and one record batch unless its rows are larger than this.
_CHUNK_FILES = 64
_CHUNK_BYTES = 32 * 2**20
_BATCH_BYTES = 32 * 2**20
_ROW_BYTES = 512  # besides its arrays, roughly

_MOST_COMMON_BYTES = 2**30
_RAW_PER_SHARD_BYTE = 10  # a generous guess, so as not to refuse what would fit


def ingest(project: Project, name: str) -> None:
    settings, raw = project.params.find("datasets", name), project.raw_folder(name)
    dataset: Dataset = settings.reader.load()(path=raw, **settings.options)
    survey = dataset.survey()
    chunks, sizes = _chunks(survey.sources)
    _check_space(project.shards, name, survey.shard_bytes or sum(sizes) // _RAW_PER_SHARD_BYTE)
    needs = _needs(project, name, dataset, survey.sources)
    census, repairs = Census(survey.classes, survey.facts.get("rows", "samples")), []

    def batches() -> Iterator[pa.RecordBatch]:
        workers, done = project.params.runtime.workers, list(accumulate(sizes))
        convert = partial(_convert, dataset)
        converted = parallel_stream(project, convert, chunks, sizes, workers, needs)
        with progress_bar(f"Ingesting {name}") as bar, closing(converted):
            for chunk, (batch, mended) in converted:
                bar.update(done[chunk], done[-1])
                repairs.extend(mended)
                if batch is not None:
                    census.add(batch)
                    yield batch

    with whole_folder(project.shards / name) as folder:
        files = write_shards(folder, batches())
        if not files:
            raise InputError(f"{raw} holds no samples. Check datasets.{name}.path.")
        Manifest(
            classes=survey.classes,
            features=survey.features,
            facts=survey.facts,
            generated=(raw / GENERATED_MARK).exists(),
            counts=dict(sorted(census.rows.items())),
            files=files,
        ).write(folder)
    say(f"Ingested {name}: {census.summary()}")
    for note in [*survey.notes, *summarise(repairs), *census.gaps()]:
        say(f"  {note}")
    if copies := leaked(Shards(project.shards / name, verify=False)):
        copy, original = next(iter(copies.items()))
        say(
            f"  Test samples that copy a training sample, and so flatter scores: {len(copies):,}, "
            f"such as {copy} of {original}."
        )


def _chunks(sources: Sequence[Source]) -> tuple[list[list[Source]], list[int]]:
    """Runs of files, and the bytes in each."""
    chunks: list[list[Source]] = []
    sizes: list[int] = []
    for source in sources:
        if not source.path.exists():
            raise InputError(f"{source.path} is missing. Copy or unpack the dataset again.")
        if not chunks or len(chunks[-1]) == _CHUNK_FILES or sizes[-1] >= _CHUNK_BYTES:
            chunks.append([])
            sizes.append(1)
        chunks[-1].append(source)
        files = source.path.iterdir() if source.path.is_dir() else [source.path]
        sizes[-1] += sum(file.stat().st_size for file in files)
    return chunks, sizes


def _check_space(target: Path, name: str, needed: int) -> None:
    target.mkdir(parents=True, exist_ok=True)
    if (free := shutil.disk_usage(target).free) < needed:
        raise InputError(
            f"The shards of {name} need about {needed / 1e6:,.0f} MB, and the disk of {target} "
            f"has {free / 1e6:,.0f} MB free. Free some space, or move the project to a larger disk."
        )


def _needs(project: Project, name: str, dataset: Dataset, sources: list[Source]) -> Needs | None:
    """None if the files cannot be sent to a cluster."""
    if not project.params.runtime.cluster:
        return None
    companions = {source.path: dataset.companions(source) for source in sources}
    common, size = [], 0
    if None in companions.values():
        for file in _files_besides(project.raw_folder(name), companions):
            common.append(file)
            if (size := size + file.stat().st_size) > _MOST_COMMON_BYTES:
                say(
                    f"Ingesting on this machine: {type(dataset).__name__} has no `companions` to "
                    "say which of the folder's other files a node needs, and they are over 1 GiB."
                )
                return None

    def reads(chunk: list[Source]) -> list[Path]:
        return [path for each in chunk for path in (each.path, *(companions[each.path] or ()))]

    return Needs(reads, common, modules=named_modules(project))


def _files_besides(folder: Path, sources: Container[Path]) -> Iterator[Path]:
    for path in folder.iterdir():
        if path not in sources and path.is_dir():
            yield from _files_besides(path, sources)
        elif path not in sources and path.is_file():
            yield path


def _convert(
    dataset: Dataset, sources: Sequence[Source]
) -> Iterator[tuple[pa.RecordBatch | None, list[Repair]]]:
    rows: list[Row] = []
    repairs: list[Repair] = []
    size = 0
    for row in (each for source in sources for each in dataset.rows(source)):
        if isinstance(row, Repair):
            repairs.append(row)
            continue
        if row["split"] not in SPLITS:
            raise InputError(
                f"{type(dataset).__name__} puts {row['name']} in the split `{row['split']}`, "
                f"which nothing would use. Choose from: {', '.join(SPLITS)}."
            )
        rows.append(row)
        size += _ROW_BYTES + sum(getattr(value, "nbytes", 0) for value in row.values())
        if size >= _BATCH_BYTES:
            yield _emptied_into_batch(rows), repairs
            repairs, size = [], 0
    yield _emptied_into_batch(rows) if rows else None, repairs


def _emptied_into_batch(rows: list[Row]) -> pa.RecordBatch:
    batch = to_record_batch(rows)
    rows.clear()
    return batch
