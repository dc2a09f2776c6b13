"""What the loop and the stages ask of a task. They know none by name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn

from pointflow.config.experiments import Experiment
from pointflow.data.shards import Shards
from pointflow.records import Facts, Metrics, Run
from pointflow.tasks.examples import Example
from pointflow.tasks.figures import Figure

Weights = dict[str, Tensor]

# Metric state. Its values merge with `+`: arrays and numbers add up, and lists join.
Tally = dict[str, Any]

# Trains the present seed with these further facts, and keeps only the record of it.
Trial = Callable[[Facts], Run]


class Term(NamedTuple):
    """A part of the loss. The loop divides by its count over all workers and passes."""

    total: Tensor
    over: Tensor | float


class Rehearsal(NamedTuple):
    """A call that runs the whole network on so many test samples."""

    run: Callable[[], object]
    samples: int


class Batch(Protocol):
    def to(self, device: torch.device) -> Self: ...


class Task(ABC):
    headline: ClassVar[str]  # the metric that ranks epochs and experiments; higher is better
    # Whether the loss is no sum over samples. Every worker then takes the whole step, in one pass.
    couples_samples: ClassVar[bool] = False
    unit: ClassVar[str] = "samples"  # what inference speed counts

    def __init__(self, experiment: Experiment, facts: Facts) -> None:
        """`facts` are what `prepare` found and, once trained, what `calibrate` chose."""
        self.experiment = experiment
        self.facts = facts

    # Before training

    @classmethod
    @abstractmethod
    def prepare(cls, experiment: Experiment, shards: Shards) -> Facts:
        """What the model must know of its data. It is saved with the model, so it is JSON."""

    def run_facts(self, shards: Shards, number: int) -> Facts:
        """The facts that differ between the experiment's seeds, such as the fold to test on."""
        return {}

    def kept_facts(self, parent: Facts) -> Facts:
        """Those of a parent's that must replace what `prepare` found, for its weights to hold."""
        return {}

    def with_facts(self, facts: Facts) -> Self:
        return type(self)(self.experiment, self.facts | facts)

    @abstractmethod
    def model_arguments(self) -> dict[str, Any]:
        """What the data decides of the model, such as its number of classes."""

    def build_model(self, **overrides: Any) -> nn.Module:
        arguments = self.model_arguments() | self.experiment.model_options | overrides
        return self.experiment.network.load()(**arguments)

    def start(self, model: nn.Module) -> None:
        """Gives a model with no parent the published weights that its settings name, if any.

        Building does not, so that opening a model folder downloads nothing.
        """
        if load := getattr(model, "load_pretrained", None):
            load()

    @abstractmethod
    def inherit(self, model: nn.Module, weights: Weights, parent: Facts) -> None:
        """Starts a follow-up's model from its parent's weights."""

    @abstractmethod
    def split(self, shards: Shards) -> tuple[np.ndarray, np.ndarray]:
        """The samples to train on and to validate on. Neither holds a test sample."""

    def sample_names(self, shards: Shards, samples: np.ndarray) -> list[str]:
        """What a message calls these training samples."""
        return shards.column("name")[samples].tolist()

    @property
    def other_datasets(self) -> list[str]:
        """Those whose shards it opens besides the experiment's own, so that a cluster gets them."""
        return []

    def tune(self, trial: Trial, seed: int) -> Facts:
        """Further facts for a seed, chosen by the validation scores of trial runs."""
        return {}

    def choices(self) -> str:
        """What `tune` chose, in a few words."""
        return ""

    def adapt(self, model: nn.Module, shards: Shards) -> None:  # noqa: B027 (optional)
        """Lets a starting model, on its device, see the training data before the first step."""

    # Training

    @property
    def epochs(self) -> int:
        """Where training stops. The schedules still span `train.epochs`."""
        return self.experiment.train.epochs

    @abstractmethod
    def batch(
        self, shards: Shards, samples: np.ndarray, randoms: Sequence[np.random.Generator]
    ) -> Batch:
        """An augmented batch. Each sample draws only from its own generator."""

    def fewest_parts(self, batch: Any) -> int | None:
        """Into how many passes a batch must be divided to fit in memory."""
        return None

    def divide(self, batch: Any, parts: int) -> Sequence[Batch]:
        """`parts` is at most the number of its samples."""
        return [batch]

    @abstractmethod
    def loss(self, model: nn.Module, batch: Any) -> dict[str, Term]:
        """The same terms for every batch, on every worker."""

    def counts(self, batch: Any) -> Mapping[str, float] | None:
        """Each term's count, if the batch alone tells. This spares accumulation a forward pass."""
        return None

    # Scoring

    @property
    def pools_runs(self) -> bool:
        """Whether the seeds have different test samples, so that their counts add up."""
        return False

    def test_samples(self, shards: Shards) -> np.ndarray:
        return shards.rows("test")

    @abstractmethod
    def tally(
        self,
        model: nn.Module,
        shards: Shards,
        samples: np.ndarray,
        device: torch.device,
        testing: bool,
    ) -> Tally:
        """Scores a few samples: by the test protocol if `testing`, or else quickly."""

    @abstractmethod
    def metrics(self, tally: Tally) -> Metrics: ...

    def evaluations(self, tally: Tally) -> list[Metrics]:
        """If the protocol scores a model several times: each one's metrics."""
        return []

    @abstractmethod
    def per_class(self, tally: Tally) -> dict[str, Metrics]:
        """Each class's first metric is its main one."""

    @abstractmethod
    def figures(self, tally: Tally) -> dict[str, Figure]:
        """By file name."""

    def examples(self, tally: Tally, shards: Shards) -> list[Example]:
        """The test samples with the largest errors, worst first."""
        return []

    def inferred(self, tally: Tally, samples: int) -> int:
        """How many of `unit` the test of these samples predicted. Votes count once."""
        return samples

    def rehearsal(self, model: nn.Module, shards: Shards, device: torch.device) -> Rehearsal | None:
        """What to time in the test's place, if that runs only a part of the network."""
        return None

    @abstractmethod
    def scored(self, tally: Tally) -> str:
        """What was counted, such as "2,468 test samples"."""

    @abstractmethod
    def protocol(self) -> str:
        """How the test scores were obtained, in a few words."""

    def calibrate(self, validation: Tally) -> Facts:
        """Further facts, chosen on the validation samples once the weights are final."""
        return {}

    # Use

    def read(self, source: Any, as_cloud: Callable[[Any], Any]) -> Any:
        """What `predict` takes. `as_cloud` is passed in, so a parser's edit retrains nothing."""
        return as_cloud(source)

    @abstractmethod
    def predict(self, model: nn.Module, sample: Any, name: str, device: torch.device) -> Any: ...

    def submission(
        self, model: nn.Module, shards: Shards, device: torch.device
    ) -> Iterator[tuple[str, str]]:
        """The name and the text of each file that the dataset's benchmark server takes."""
        return iter(())


def merge(into: Tally, other: Tally) -> Tally:
    for key, value in other.items():
        if key in into:
            into[key] += value
        else:
            into[key] = value
    return into
