"""The JSON documents that stages leave for each other, and for later releases."""

import json
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any, ClassVar, Self

from pydantic import BaseModel

from pointflow.errors import InputError
from pointflow.storage import json_digest, write_json

Facts = dict[str, Any]
Metrics = dict[str, float]

THROUGHPUT = "train_samples_per_s"
NOT_FRACTIONS = (THROUGHPUT, "skewness")  # all other results are


class Document(BaseModel):
    """A versioned JSON file with a fixed name in its folder."""

    file_name: ClassVar[str]
    command: ClassVar[str]
    format_version: int = 1

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / cls.file_name
        mend = f"Make it with `pointflow {cls.command}`, or fetch it with `dvc pull`."
        try:
            stored = json.loads(path.read_bytes())
            if stored["format_version"] > cls.model_fields["format_version"].default:
                raise InputError(f"{path} was written by a later pointflow. Upgrade to open it.")
            return cls.model_validate(stored)
        except (FileNotFoundError, NotADirectoryError):
            raise InputError(f"{path} does not exist. {mend}") from None
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} is damaged. {mend}") from None

    def write(self, folder: Path) -> None:
        write_json(folder / self.file_name, self.model_dump(mode="json"))


class ShardFile(BaseModel):
    name: str
    rows: int
    sha256: str


class Manifest(Document):
    """What a folder of shards holds."""

    file_name = "manifest.json"
    command = "ingest"

    classes: list[str]
    features: list[str]
    facts: Facts
    generated: bool
    counts: dict[str, int]
    files: list[ShardFile]


class Epoch(BaseModel):
    """One line of a training history."""

    epoch: int
    step: int
    timestamp_ms: int
    metrics: Metrics


class Run(BaseModel):
    """The training of one seed."""

    id: str
    seed: int
    started_ms: int
    history: list[Epoch] = []
    samples: int = 0
    seconds: float = 0.0
    kept_epoch: int = 0
    facts: Facts = {}  # its own, beyond the card's
    hardware: str = ""
    weights_sha256: str = ""

    @property
    def throughput(self) -> float:
        return self.samples / self.seconds if self.samples else 0.0

    @property
    def weights_file(self) -> str:
        return f"seed-{self.seed}.safetensors"


class ModelCard(Document):
    """All that a model folder holds besides the weights."""

    file_name = "model.json"
    command = "train"

    name: str
    settings: dict[str, Any]
    facts: Facts
    generated: bool
    parameters: int
    provenance: dict[str, str]
    runs: list[Run]

    @property
    def data_caption(self) -> str:
        return self.settings["dataset"] + (" (generated data)" if self.generated else "")

    @property
    def scored_classes(self) -> list[str]:
        """All of them, but for zero-shot's seen ones."""
        return self.facts["classes"][self.facts.get("seen") :]

    @property
    def digest(self) -> str:
        """Of its weights. A model that starts from them records it as `parent_hash`."""
        return json_digest([run.weights_sha256 for run in self.runs])

    def curve(self, metric: str) -> dict[int, float]:
        """A metric by epoch, as the mean over seeds."""
        values = defaultdict(list)
        for run in self.runs:
            for line in run.history:
                if metric in line.metrics:
                    values[line.epoch].append(line.metrics[metric])
        return {epoch: fmean(seeds) for epoch, seeds in values.items()}


class SeedScores(BaseModel):
    run_id: str
    metrics: Metrics
    per_class: dict[str, Metrics]
    evaluations: list[Metrics] = []  # if it was scored several times; `metrics` is their mean


class Costs(BaseModel):
    """What a model takes to train and to use, as the mean over seeds."""

    parameters: int
    train_seconds: float  # in training steps, without validation or compiling
    inference_per_s: float  # of `inference_unit`, on one device and in the network alone
    inference_unit: str
    peak_memory_bytes: int  # while testing: a GPU's tensors, or else the whole process
    hardware: str  # of the test. Each run names the hardware that trained it.

    @property
    def metrics(self) -> Metrics:
        return self.model_dump(exclude={"inference_unit", "hardware"})


class Results(Document):
    """An experiment's scores on its test split."""

    file_name = "results.json"
    command = "evaluate"

    headline: str
    protocol: str
    seeds: list[SeedScores]
    mean: Metrics
    deviation: Metrics
    best: Metrics = {}  # of each metric, if several seeds were each scored several times
    costs: Costs | None = None  # early releases recorded none, nor what follows
    scored: str = ""  # what was counted
    settings: dict[str, Any] = {}  # the `evaluate` ones, which the model's card lacks
    benchmark: str | None = None  # whose published scores are of the same data and protocol
    per_class: dict[str, Metrics] = {}  # of all folds together, if the runs are folds
    exhibits_sha256: str = ""  # an old dvc.yaml does not check that file out with this one


class Exhibits(Document):
    """An experiment's figures and worst samples, in the form that the report's scripts draw."""

    file_name = "exhibits.json"
    command = "evaluate"

    figures: list[dict[str, Any]]
    examples: list[dict[str, Any]] = []
