"""Settings that all experiments share, and those of classification and segmentation."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from pointflow.config.classes import ClassList
from pointflow.config.components import Component
from pointflow.config.models import find_model
from pointflow.config.scenes import Sampling, SceneAugmentation, SegmentationLoss
from pointflow.config.settings import Fraction, Range, Seed, Settings, wrong_setting
from pointflow.config.training import TrainSettings

Workers = Literal["auto"] | Annotated[int, Field(ge=1, le=1024)]


def expand_bare_name(model: Any) -> Any:
    return {"name": model} if isinstance(model, str) else model


class EvaluateSettings(Settings):
    batch: PositiveInt = 32


class Experiment(Settings):
    """The keys of every experiment. A task's subclass adds its own sections."""

    implementation: ClassVar[Component]
    model_arguments: ClassVar[tuple[str, ...]]  # what the task passes to a model's constructor
    formats: ClassVar[tuple[str, ...]]  # of the datasets that it can learn from
    takes: ClassVar[str] = "clouds"  # or "frames", or "images": what `predict` looks for
    smallest_batch: ClassVar[int] = 1
    input_sections: ClassVar[tuple[str, ...]] = ()  # they shape its inputs, so follow-ups inherit

    dataset: str
    task: str
    model: Annotated[dict[str, Any], BeforeValidator(expand_bare_name)]
    train: TrainSettings = TrainSettings()
    evaluate: EvaluateSettings = EvaluateSettings()
    seeds: PositiveInt | Annotated[list[Seed], Field(min_length=1)] = 1
    workers: Workers | None = None
    parent: str | None = Field(None, alias="from")
    start_from: str | None = None  # a model folder from anywhere, to fine-tune

    @property
    def all_seeds(self) -> list[int]:
        if isinstance(self.seeds, list):
            return self.seeds
        return list(range(self.train.seed, self.train.seed + self.seeds))

    @property
    def origin(self) -> str | None:
        """What it starts from, as its user named it."""
        return self.parent or self.start_from

    @property
    def network(self) -> Component:
        return find_model(self.model["name"], self.task)

    @property
    def model_options(self) -> dict[str, Any]:
        return {key: value for key, value in self.model.items() if key != "name"}

    @property
    def most_workers(self) -> int:
        return self.train.batch // (self.train.accumulate * self.smallest_batch)

    @property
    def files(self) -> list[str]:
        """What training reads besides the shards. DVC trains again when one of them changes."""
        return []

    def check_dataset(self, format: str, where: str) -> None:
        """Refuses settings that a dataset of this format cannot meet."""

    def check_ancestors(self, ancestors: Sequence[tuple[str, "Experiment"]], where: str) -> None:
        """Refuses to start from these experiments. They have their names, the parent first."""
        if ancestors and not self.train.epochs and len(self.all_seeds) > 1:
            name, parent = ancestors[0]
            # Copies of one model would pass for trainings of their own.
            if not set(self.all_seeds) <= set(parent.all_seeds):
                problem = f"with no epochs, they must be among those of {name}: {parent.all_seeds}."
                raise wrong_setting(f"{where}.seeds", problem)

    @model_validator(mode="after")
    def _check_seeds(self) -> Self:
        if len(set(self.all_seeds)) < len(self.all_seeds):
            raise ValueError("`seeds` names a seed twice.")
        return self


class ShapeAugmentation(Settings):
    points: PositiveInt | None = None
    rotate: bool = False
    tilt: NonNegativeFloat = 0.0
    scale: Range = [0.8, 1.25]
    stretch: bool = False
    shift: NonNegativeFloat = 0.1
    jitter: NonNegativeFloat = 0.0
    drop: Fraction = 0.0


class ClassificationLoss(Settings):
    label_smoothing: Fraction = 0.0


class ClassificationEvaluation(EvaluateSettings):
    votes: PositiveInt = 1


class ClassificationExperiment(Experiment):
    implementation = Component("pointflow.tasks.classification:Classification")
    model_arguments = ("classes", "features")
    formats = ("modelnet", "shapes")
    smallest_batch = 2  # the head's BatchNorm sees one row for each shape

    task: str = "classification"
    leave_out: ClassList = []  # classes that are neither trained on nor scored
    augment: ShapeAugmentation = ShapeAugmentation()
    loss: ClassificationLoss = ClassificationLoss()
    evaluate: ClassificationEvaluation = ClassificationEvaluation()


class SegmentationTraining(TrainSettings):
    batch: PositiveInt = 4
    lr: PositiveFloat = 0.003


class SegmentationEvaluation(EvaluateSettings):
    batch: PositiveInt = 1
    every_point: bool = False
    votes: PositiveInt | Annotated[list[float], Field(min_length=1)] = 1
    average: Literal["probabilities", "logits"] = "probabilities"

    @property
    def angles(self) -> list[float]:
        """Each vote's turn about z, in degrees."""
        votes = self.votes
        return votes if isinstance(votes, list) else [360 * each / votes for each in range(votes)]


class SegmentationExperiment(Experiment):
    implementation = Component("pointflow.tasks.segmentation:Segmentation")
    model_arguments = ("classes", "features", "voxel")
    formats = ("scans", "s3dis", "scannet")
    input_sections = ("sampling",)

    task: str = "segmentation"
    cross_validate: bool = False
    train: SegmentationTraining = SegmentationTraining()
    sampling: Sampling = Sampling()
    augment: SceneAugmentation = SceneAugmentation()
    loss: SegmentationLoss = SegmentationLoss()
    evaluate: SegmentationEvaluation = SegmentationEvaluation()

    def check_dataset(self, format: str, where: str) -> None:
        if self.cross_validate and format in ("scans", "scannet"):
            problem = "needs a dataset in areas, as S3DIS is. Remove it, to use the test split."
            raise wrong_setting(f"{where}.cross_validate", problem)
