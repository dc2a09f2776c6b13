"""What a user's scans hold: their codes, and the features that are worth learning from."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from pointflow.data.datasets.label_codes import LabelCodes, NoLabelsError
from pointflow.data.scans import features

# Of a point in the shards. Any other feature takes 4.
_BYTES = {"xyz": 12, "index": 4, "label": 2, "colour": 3, "returns": 2, "normal": 12}
_UNCLASSIFIED, _GROUND = 1, 2  # in LAS


@dataclass
class Contents:
    """Of one file, or of those runs of it that were read."""

    points: int = 0
    codes: Counter[int] = field(default_factory=Counter)
    label: str = ""
    is_asprs: bool = False
    features: dict[str, bool] = field(default_factory=dict)  # whether each varies
    is_painted: bool = False  # in the colours of its classes
    lack: str = ""  # why it has no label field

    @classmethod
    def of(cls, runs: Iterable[LabelCodes], whole: bool = True) -> Self:
        """Unless `whole`, it stops as soon as the file is known to be labelled."""
        found = cls()
        try:
            for run in runs:
                found._add(run)
                if not whole and found.codes.keys() - {_UNCLASSIFIED}:
                    break
        except NoLabelsError as error:
            found.lack = str(error)
        return found

    def _add(self, run: LabelCodes) -> None:
        self.points += len(run.cloud.xyz)
        self.codes.update(run.present)
        self.label, self.is_asprs = run.name, run.is_asprs
        stored = features.stored_features(run.cloud, run.values)
        for key, varies in stored.items():
            self.features[key] = varies or self.features.get(key, False)
        if stored.get("colour") and (colour := features.field(run.cloud, "colour")) is not None:
            self.is_painted |= run.decide(colour)


def unlabelled(files: Mapping[str, Contents], classes: Mapping[str, list[int]]) -> list[str]:
    """Where the ground is a class, a LAS file that is all "unclassified" was never classified."""
    groups = classes.values() or [each.codes for each in files.values()]
    blank = {_UNCLASSIFIED} if any(_GROUND in codes for codes in groups) else set()
    return [
        name
        for name, each in files.items()
        if each.codes.keys() <= (blank if each.is_asprs else set())
    ]


def choose_features(files: Mapping[str, Contents]) -> tuple[list[str], list[str]]:
    """Those that every file has and that vary in some, and why the others are left out."""
    chosen, reasons = [], []
    for key in dict.fromkeys(key for each in files.values() for key in each.features):
        if not any(each.features.get(key) for each in files.values()):
            continue
        lacking = [name for name, each in files.items() if key not in each.features]
        painted = [name for name, each in files.items() if key == "colour" and each.is_painted]
        if lacking:
            reasons.append(f"`{key}` is not a feature, since {lacking[0]} lacks it.")
        elif painted:
            reasons.append(f"`{key}` is not a feature, since it shows the labels of {painted[0]}.")
        else:
            chosen.append(key)
    return [*chosen, "height"], reasons


def point_bytes(feature_names: Sequence[str]) -> int:
    return sum(_BYTES.get(column, 4) for column in ("xyz", "index", "label", *feature_names))
