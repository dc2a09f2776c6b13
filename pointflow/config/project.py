"""Where a project keeps things. dvc.yaml names the same paths."""

import os
import sys
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from pointflow.config.experiments import Experiment
from pointflow.config.params import Params, read_params
from pointflow.config.settings import wrong_setting
from pointflow.storage import Location, S3Path, file_digest, json_digest, write_file

# A folder with this file in it holds generated data, and every result from it says so.
GENERATED_MARK = ".generated"

_HASHED_AT_ONCE = 16 * 2**20  # bytes; a larger file's hash is remembered


class Project:
    # On a cluster's node, which sees only a passing copy of the project: its `storage`.
    lent_storage: ClassVar[Location | None] = None

    def __init__(self, root: Path = Path()) -> None:
        self.root = root
        self.plan = root / "plan"
        self.raw = root / "data" / "raw"
        self.shards = root / "data" / "shards"
        self.runs = root / "runs"
        self.reports = root / "reports"
        # A queued DVC experiment runs in a temporary copy. DVC_ROOT names the real project.
        lasting = Path(os.environ.get("DVC_ROOT", root)).resolve() / ".pointflow"
        self.lasting = lasting
        self.mlflow = lasting / "mlflow"
        self.features = (self.lent_storage or lasting) / "features"
        self.digests = lasting / "digests"

    @classmethod
    def holding(cls, shards: Path) -> "Project":
        """The project in which a dataset's shards lie."""
        return cls(shards.parents[2])

    @cached_property
    def params(self) -> Params:
        self.make_importable()
        return read_params(self.root / "params.yaml")

    def make_importable(self) -> None:
        """The user's own models and datasets may lie beside params.yaml."""
        if (folder := str(self.root.resolve())) not in sys.path:
            sys.path.append(folder)

    @property
    def storage(self) -> Location:
        """What a cluster's nodes share with this machine."""
        if not (named := self.params.runtime.storage):
            return self.lasting
        if "://" in named:
            return S3Path.parse(named)
        return self.lasting.parent / Path(named).expanduser()

    @property
    def checkpoints(self) -> Location:
        return self.storage / "checkpoints"

    @property
    def locks(self) -> Path:
        """In `storage`, so that other copies of the project see them. A bucket has no locks."""
        return storage if isinstance(storage := self.storage, Path) else self.lasting

    def model(self, experiment: str) -> Path:
        return self.runs / experiment / "model"

    def starting_model(self, experiment: Experiment) -> Path | None:
        """The model folder whose weights an experiment starts from."""
        if experiment.start_from:
            return self.root / experiment.start_from
        return self.model(experiment.parent) if experiment.parent else None

    def fingerprint(self, file: str) -> str:
        """The hash of a file that an experiment names."""
        path = (self.root / file).resolve()
        status = path.stat()
        if status.st_size <= _HASHED_AT_ONCE:
            return file_digest(path)
        state = [str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        if not (remembered := self.digests / json_digest(state)).exists():
            write_file(remembered, file_digest(path))
        return remembered.read_text()

    def raw_folder(self, dataset: str) -> Path:
        """The folder that a dataset's `path` names, which must exist."""
        folder = self.root / self.params.find("datasets", dataset).path
        if folder.is_dir():
            return folder
        if folder.exists():
            problem = "is a file. Name a folder, and unpack an archive first."
        elif str(folder).startswith("~"):
            problem = "does not exist. DVC does not expand `~`: write the path in full."
        else:
            problem = "does not exist. Put the data there, or correct the path."
        raise wrong_setting(f"datasets.{dataset}.path", f"{folder} {problem}")

    def generated_folder(self, name: str) -> Path:
        """Where generated data goes. It replaces the folder, so that must not be the user's."""
        folder = self.raw / name
        if folder.exists() and not (folder / GENERATED_MARK).exists() and any(folder.iterdir()):
            problem = f"would replace {folder}, which was not generated. Use another name."
            raise wrong_setting(f"generated.{name}", problem)
        return folder
