"""A node's own disk: a bounded cache of files by their content, and a sandbox for each process."""

import os
import shutil
import tempfile
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from pointflow.errors import InputError
from pointflow.storage import Location, copy_file, file_digest

TRANSFERS_AT_ONCE = 8


@dataclass(frozen=True)
class Parcel:
    """A file of the driver's that a job reads."""

    path: str
    sha256: str
    size: int
    stored: Location  # where a node finds it


class Sandbox:
    """Stands for the driver's root folder, and holds only the files that were sent."""

    def __init__(self, cache: str | None) -> None:
        # Not under the home folder, which on a cluster is seldom the node's own disk.
        default = Path(tempfile.gettempdir()) / f"pointflow-{os.getuid()}"
        base = Path(os.path.expandvars(cache)).expanduser() / default.name if cache else default
        base.mkdir(mode=0o700, parents=True, exist_ok=True)
        if base.lstat().st_uid != os.getuid():
            raise InputError(f"{base} on a node belongs to another user. Set runtime.cache.")
        self.files, sandboxes = base.resolve() / "files", base.resolve() / "sandboxes"
        self._lock = FileLock(self.files.with_suffix(".lock"))
        with self._lock:
            for folder in (self.files, sandboxes):
                folder.mkdir(exist_ok=True)
            for other in sandboxes.iterdir():  # A process holds its lock for as long as it lives.
                with suppress(Timeout), FileLock(other / "lock", blocking=False):
                    shutil.rmtree(other, ignore_errors=True)
            own = Path(tempfile.mkdtemp(dir=sandboxes))
            self._in_use = FileLock(own / "lock", thread_local=False)
            self._in_use.acquire()
        self.root, self.modules = own / "root", own / "modules"

    def holding(self, path: str) -> Path:
        """Where one of the driver's absolute paths is here."""
        return self.root / os.path.normpath(path).lstrip("/")

    def as_on_driver(self, text: str) -> str:
        return text.replace(str(self.root), "")

    def fetch(self, parcels: Sequence[Parcel], most_bytes: float) -> None:
        """What does not fit in the cache is read where it is stored, if that is a folder."""
        wanted = {self.files / parcel.sha256: parcel for parcel in parcels}
        with self._lock:
            missing = {file: parcel for file, parcel in wanted.items() if not file.exists()}
            needed = sum(parcel.size for parcel in missing.values())
            if fits := self._make_room(needed, most_bytes, wanted):
                with ThreadPoolExecutor(TRANSFERS_AT_ONCE) as threads:
                    list(threads.map(_download, missing.values(), missing))
            for parcel in parcels:
                place, cached = self.holding(parcel.path), self.files / parcel.sha256
                place.parent.mkdir(parents=True, exist_ok=True)
                if fits or cached.exists():
                    place.hardlink_to(cached)
                    cached.touch()
                elif isinstance(parcel.stored, Path):
                    place.symlink_to(parcel.stored)
                else:
                    raise InputError(
                        f"This job needs {needed / 1e9:.3g} GB more in a node's cache, "
                        f"{self.files}, and they do not fit. Raise runtime.cache_gb, set "
                        "runtime.cache to a larger disk, or make runtime.storage a shared folder, "
                        "which workers can read in place."
                    )

    def _make_room(self, needed: int, most_bytes: float, wanted: Collection[Path]) -> bool:
        """Drops the files unused for longest. One with a second link is in a live sandbox."""
        held = {file: file.stat() for file in self.files.iterdir()}
        used = sum(status.st_size for status in held.values())
        room = min(most_bytes - used, shutil.disk_usage(self.files).free)
        idle = [file for file in held if held[file].st_nlink == 1 and file not in wanted]
        if needed > room + sum(held[file].st_size for file in idle):
            return False
        for file in sorted(idle, key=lambda file: held[file].st_mtime_ns):
            if needed > room:
                file.unlink()
                room += held[file].st_size
        return True


def _download(parcel: Parcel, cached: Path) -> None:
    unchecked = cached.with_suffix(".unchecked")
    copy_file(parcel.stored, unchecked)
    if file_digest(unchecked) != parcel.sha256:
        unchecked.unlink()
        raise InputError(f"{parcel.stored} is damaged. Delete it, and it will be made again.")
    unchecked.replace(cached)
