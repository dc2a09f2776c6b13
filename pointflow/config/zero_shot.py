"""Settings of zero-shot classification."""

from collections.abc import Iterable, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from pointflow.config.classes import ClassList, namesakes
from pointflow.config.components import Component
from pointflow.config.experiments import ClassificationExperiment, Experiment, Workers
from pointflow.config.settings import Settings, wrong_setting
from pointflow.config.training import Schedule, TrainSettings


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _expand_bare_paths(files: Any) -> Any:
    return [{"path": file} if isinstance(file, str) else file for file in _listed(files)]


class VectorFile(Settings):
    path: Annotated[str, Field(min_length=1)]
    names: str | list[str] | None = None  # of a matrix's rows: a list, or a file with one a line
    key: str | None = None  # which of a .mat file's matrices

    @property
    def is_matrix(self) -> bool:
        return self.path.lower().endswith((".npy", ".mat"))

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if self.is_matrix != (self.names is not None):
            raise ValueError("a .npy or .mat file needs the `names` of its rows, and others none.")
        return self


Candidates = Annotated[list[NonNegativeFloat], BeforeValidator(_listed), Field(min_length=1)]
VectorFiles = Annotated[list[VectorFile], BeforeValidator(_expand_bare_paths), Field(min_length=1)]


class Vocabulary(Settings):
    vectors: VectorFiles


class FeatureSettings(Settings):
    layer: str | None = None  # the backbone's module whose input is the feature
    normalise: Literal["whiten", "standardise", "none"] = "whiten"


class ProjectionSettings(Settings):
    widths: list[PositiveInt] = []
    last_relu: bool = False


class ZeroShotLoss(Settings):
    skewness: Candidates = [0.0, 0.003, 0.03]  # its weight, or several to choose among
    counts: Literal["soft", "straight_through", "gumbel"] = "straight_through"
    temperature: PositiveFloat = 0.1


class Tuning(Settings):
    folds: Literal[0] | Annotated[int, Field(ge=2)] = 3
    classes: ClassList = []  # ones that the backbone left out, to hold out in place of the folds


class ZeroShotTraining(TrainSettings):
    epochs: PositiveInt = 4
    batch: PositiveInt = 128
    lr: PositiveFloat = 0.002
    optimiser: Literal["adamw", "adam", "sgd"] = "adam"
    weight_decay: NonNegativeFloat = 0.01
    schedule: Schedule = Schedule()
    validation: Annotated[float, Field(gt=0, lt=1)] = 0.1


class ZeroShotExperiment(Experiment):
    """`dataset` holds the unseen shapes. The seen ones are those of the backbone's dataset."""

    implementation = Component("pointflow.tasks.zero_shot:ZeroShot")
    model_arguments = ("classes", "features")
    formats = ("modelnet", "shapes", "mcgill", "shrec2015")

    task: str = "zero_shot"
    unseen: Annotated[ClassList, Field(min_length=2)]
    vectors: VectorFiles
    words: dict[str, str] = {}  # what to look up for a class, if not its name
    features: FeatureSettings = FeatureSettings()
    projection: ProjectionSettings = ProjectionSettings()
    loss: ZeroShotLoss = ZeroShotLoss()
    beta: Literal["auto"] | float = "auto"
    tuning: Tuning = Tuning()
    train: ZeroShotTraining = ZeroShotTraining()
    workers: Workers | None = 1  # more would only repeat each other's work

    @property
    def files(self) -> list[str]:
        named = [each for file in self.vectors for each in (file.path, file.names)]
        return [each for each in named if isinstance(each, str)]

    @property
    def tunes(self) -> bool:
        return bool(self.tuning.folds or self.tuning.classes)

    def shared(self, first: Iterable[str], second: Iterable[str]) -> list[tuple[str, str]]:
        """The pairs that are one class, by their names or by their words."""

        def by_word(names: Iterable[str]) -> dict[str, str]:
            return {word: name for name in names for word in (name, self.words.get(name, name))}

        ours, theirs = by_word(first), by_word(second)
        return [(ours[one], theirs[other]) for one, other in namesakes(ours, theirs)]

    def check_ancestors(self, ancestors: Sequence[tuple[str, Experiment]], where: str) -> None:
        if not ancestors or not isinstance(ancestors[0][1], ClassificationExperiment):
            problem = "goes under `followups`, with a classification experiment as its `from`."
            raise wrong_setting(where, f"a zero-shot experiment {problem}")
        if self.model != ancestors[0][1].model:
            problem = f"the backbone is frozen. Remove these keys, or change {self.parent} itself."
            raise wrong_setting(f"{where}.model", problem)
        # Not a validator, since a model folder with these settings must still open.
        if self.projection.last_relu and self.features.normalise != "none":
            problem = "cannot reach normalised features, which are negative too."
            mend = "Remove it, or set features.normalise to `none`."
            raise wrong_setting(f"{where}.projection.last_relu", f"{problem} {mend}")
        # Classes that come from other datasets are known only after ingest, and checked then.
        for name, ancestor in ancestors:
            if isinstance(ancestor, ClassificationExperiment) and ancestor.dataset == self.dataset:
                left_out = dict(namesakes(self.unseen, ancestor.leave_out))
                if learnt := [each for each in self.unseen if each not in left_out]:
                    problem = f"{name} trains on {', '.join(learnt)}. Add them to its `leave_out`."
                    raise wrong_setting(f"{where}.unseen", problem)

    @model_validator(mode="after")
    def _check_choices(self) -> Self:
        if not self.tunes and (self.beta == "auto" or len(self.loss.skewness) > 1):
            raise ValueError("with `tuning.folds: 0`, give one number each for beta and skewness.")
        if len(self.tuning.classes) == 1:
            raise ValueError("`tuning.classes` needs two classes at least.")
        if both := self.shared(self.unseen, self.tuning.classes):
            raise ValueError(f"`{both[0][0]}` is unseen, so remove it from `tuning.classes`.")
        return self
