"""Gets a job to a cluster's nodes, with the shards and the models that it reads."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from filelock import FileLock

from pointflow.config.project import Project
from pointflow.data.shards import Shards
from pointflow.errors import InputError
from pointflow.records import Manifest
from pointflow.runtime.briefing import Briefing, named_modules, node_address, pack, unpack
from pointflow.runtime.cluster import tell
from pointflow.runtime.node_cache import TRANSFERS_AT_ONCE, Parcel, Sandbox
from pointflow.storage import Location, copy_file, file_digest, write_file
from pointflow.tasks.task import Task
from pointflow.training.events import Job
from pointflow.training.model_folder import SavedModel

_MARK = "storage-id"  # tells one shared folder from two that only have the same path


@dataclass(frozen=True)
class Luggage:
    briefing: Briefing
    job: bytes
    parcels: list[Parcel]
    storage: Location
    mark: bytes
    cache_bytes: float

    @classmethod
    def of(cls, project: Project, job: Job[Any]) -> Self:
        """Uploads what the storage lacks."""
        contents, runtime, storage = _Contents(project), project.params.runtime, project.storage
        packed = pack(job, contents.moves)
        parcels = [
            Parcel(
                str(path),
                sha256,
                path.stat().st_size,
                storage / "files" / sha256 if runtime.storage else path,
            )
            for path, sha256 in contents.files.items()
        ]
        with FileLock(project.locks / "upload.lock"):  # Queued experiments share their shards.
            if not (storage / _MARK).exists():
                write_file(storage / _MARK, uuid.uuid4().hex)
            _upload(parcels, storage)
        briefing = Briefing.of(runtime, named_modules(project))
        mark = (storage / _MARK).read_bytes()
        return cls(briefing, packed, parcels, storage, mark, runtime.cache_gb * 1e9)

    def open(self, sandbox: Sandbox) -> Job[Any]:
        """On a node."""
        mark = self.storage / _MARK
        if not mark.exists() or mark.read_bytes() != self.mark:
            raise InputError(
                f"The node {node_address()} does not share {self.storage} with this machine. "
                "Set runtime.storage to a folder that all nodes have, or to s3://BUCKET/PREFIX."
            )
        sandbox.fetch(self.parcels, self.cache_bytes)
        Project.lent_storage = self.storage
        return unpack(self.job, sandbox.holding)


class _Contents:
    """Notes a job's shards and models as it is pickled."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.folders: set[Path] = set()
        self.files: dict[Path, str] = {}  # with their hashes

    def moves(self, part: Any) -> bool:
        if isinstance(part, Shards):
            self._add_shards(part.folder)
        elif isinstance(part, SavedModel):
            self._add(part.folder, {run.weights_file: run.weights_sha256 for run in part.card.runs})
            self.moves(part.task(part.card.runs[0]))
        elif isinstance(part, Task):
            for dataset in part.other_datasets:
                self._add_shards(self.project.shards / dataset)
        return isinstance(part, Path) and part in self.folders

    def _add_shards(self, folder: Path) -> None:
        hashes = {file.name: file.sha256 for file in Manifest.read(folder).files}
        self._add(folder, hashes | {Manifest.file_name: file_digest(folder / Manifest.file_name)})

    def _add(self, folder: Path, hashes: dict[str, str]) -> None:
        self.folders.add(folder := folder.absolute())
        self.files |= {folder / name: sha256 for name, sha256 in hashes.items()}


def _upload(parcels: list[Parcel], storage: Location) -> None:
    distinct = {parcel.stored: parcel for parcel in parcels}
    with ThreadPoolExecutor(TRANSFERS_AT_ONCE) as threads:
        present = threads.map(lambda stored: stored.exists(), distinct)
        new = [each for each, there in zip(distinct.values(), present, strict=True) if not there]
        if new:
            tell(f"Uploading {sum(each.size for each in new) / 1e6:,.1f} MB to {storage}")
        list(threads.map(lambda each: copy_file(Path(each.path), each.stored), new))
