"""Turns a dataset's raw files into shards: the same bytes for any number of workers."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial

import pyarrow as pa

from pointflow.config.project import GENERATED_MARK, Project
from pointflow.data.census import Census
from pointflow.data.datasets import Dataset, Source
from pointflow.data.repairs import Repair, summarise
from pointflow.data.shards import Shards, to_record_batch, write_shards
from pointflow.data.splits import SPLITS, leaked
from pointflow.errors import InputError
from pointflow.records import Manifest
from pointflow.runtime.parallel import parallel_map
from pointflow.stages.display import progress_bar, say
from pointflow.storage import whole_folder

# A chunk of files is one piece of work, and one record batch.
_CHUNK_FILES = 64
_CHUNK_BYTES = 32 * 2**20


def ingest(project: Project, name: str) -> None:
    settings, raw = project.params.find("datasets", name), project.raw_folder(name)
    dataset: Dataset = settings.reader.load()(path=raw, **settings.options)
    survey = dataset.survey()
    chunks, sizes = _chunks(survey.sources)
    census, repairs = Census(survey.classes, survey.facts.get("rows", "samples")), []

    def batches() -> Iterator[pa.RecordBatch]:
        workers, done = project.params.runtime.workers, 0
        converted = parallel_map(project, partial(_convert, dataset), chunks, sizes, workers)
        with progress_bar(f"Ingesting {name}") as bar, closing(converted):
            for (batch, mended), size in zip(converted, sizes, strict=True):
                bar.update(done := done + size, sum(sizes))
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


def _convert(
    dataset: Dataset, sources: Sequence[Source]
) -> tuple[pa.RecordBatch | None, list[Repair]]:
    found = [each for source in sources for each in dataset.rows(source)]
    rows = [each for each in found if not isinstance(each, Repair)]
    for row in rows:
        if row["split"] not in SPLITS:
            raise InputError(
                f"{type(dataset).__name__} puts {row['name']} in the split `{row['split']}`, "
                f"which nothing would use. Choose from: {', '.join(SPLITS)}."
            )
    repairs = [each for each in found if isinstance(each, Repair)]
    return to_record_batch(rows) if rows else None, repairs
