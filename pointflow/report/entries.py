"""An experiment's results, and those of experiments that differ only in their seeds."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from pointflow.errors import InputError
from pointflow.records import Costs, Metrics, ModelCard, Results, Run
from pointflow.storage import json_digest

_SEEDS = ("seeds", "train.seed")
_ORIGINS = ("from", "start_from")


@dataclass(frozen=True)
class Entry:
    folder: Path
    card: ModelCard
    results: Results

    @classmethod
    def read(cls, folder: Path) -> "Entry":
        entry = cls(folder, ModelCard.read(folder / "model"), Results.read(folder))
        if [run.id for run in entry.card.runs] != [seed.run_id for seed in entry.results.seeds]:
            raise InputError(
                f"{folder} holds the results of an earlier model. "
                f"Run `pointflow evaluate {folder.name}`."
            )
        return entry

    @cached_property
    def settings(self) -> dict[str, str]:
        """By dotted key, and without the seeds."""
        flat = _flatten(self.card.settings | {"evaluate": self.results.settings})
        return {key: value for key, value in flat if key not in _SEEDS}

    @property
    def has_folds(self) -> bool:
        """Whether its runs each tested on a part of the data, and make one score together."""
        return bool(self.card.settings.get("cross_validate"))

    @property
    def class_scores(self) -> list[dict[str, Metrics]]:
        results = self.results
        return [results.per_class] if results.per_class else [s.per_class for s in results.seeds]

    @property
    def measurements(self) -> list[Metrics]:
        """What a mean and a deviation are taken over."""
        results = self.results
        if results.headline not in results.deviation:  # one seed, or folds that were pooled
            return [results.mean]
        return [seed.metrics | each for seed in results.seeds for each in seed.evaluations or [{}]]


@dataclass(frozen=True, eq=False)
class Group:
    """A row of a leaderboard: one recipe, with all of its seeds."""

    entries: list[Entry]

    @property
    def first(self) -> Entry:
        return self.entries[0]

    @cached_property
    def name(self) -> str:
        return " + ".join(entry.card.name for entry in self.entries)

    @property
    def label(self) -> str:
        """Its name, short of listing more than two experiments."""
        others = len(self.entries) - 1
        return self.name if others < 2 else f"{self.first.card.name} + {others} more"

    @property
    def runs(self) -> list[Run]:
        return [run for entry in self.entries for run in entry.card.runs]

    @property
    def repetitions(self) -> int:
        """How many separate trainings its score is the mean of."""
        return len(self.entries if self.first.has_folds else self.runs)

    @property
    def training_hardware(self) -> str:
        return "; ".join(dict.fromkeys(run.hardware for run in self.runs if run.hardware))

    @property
    def protocol(self) -> str:
        return "; ".join(dict.fromkeys(entry.results.protocol for entry in self.entries))

    @cached_property
    def mean(self) -> Metrics:
        if len(self.entries) == 1:
            return self.first.results.mean
        return {metric: fmean(values) for metric, values in self._values.items()}

    @cached_property
    def deviation(self) -> Metrics:
        if len(self.entries) == 1:
            return self.first.results.deviation
        return {metric: stdev(values) for metric, values in self._values.items() if values[1:]}

    @cached_property
    def best(self) -> Metrics:
        """For a protocol that scores each seed several times."""
        if len(self.entries) == 1:
            return self.first.results.best
        repeated = self.first.results.seeds[0].evaluations or [{}]
        return {metric: max(self._values[metric]) for metric in repeated[0]}

    @property
    def score(self) -> float:
        return self.mean[self.first.results.headline]

    @property
    def train_seconds(self) -> float:
        return fmean(run.seconds for run in self.runs)

    @cached_property
    def costs(self) -> Costs | None:
        """Over the experiments that were tested on the same hardware as the first."""
        known = [entry.results.costs for entry in self.entries if entry.results.costs]
        if not known:
            return None
        alike = [each for each in known if each.hardware == known[0].hardware]
        merged = {
            "inference_per_s": fmean(each.inference_per_s for each in alike),
            "peak_memory_bytes": max(each.peak_memory_bytes for each in alike),
        }
        return known[0].model_copy(update=merged)

    @cached_property
    def per_class(self) -> Metrics:
        """Each class's main metric."""
        seeds = [seed for entry in self.entries for seed in entry.class_scores]
        main = [{name: next(iter(each.values())) for name, each in seed.items()} for seed in seeds]
        return {name: fmean(values) for name, values in _collect(main).items()}

    @property
    def weakest_class(self) -> str:
        return min(self.per_class, key=self.per_class.__getitem__, default="")

    @property
    def class_metric(self) -> str:
        scores = self.first.results.seeds[0].per_class.values()
        return next((key for each in scores for key in each), "")

    def curve(self, metric: str) -> dict[int, float]:
        return self.first.card.model_copy(update={"runs": self.runs}).curve(metric)

    @cached_property
    def _values(self) -> dict[str, list[float]]:
        return _collect(each for entry in self.entries for each in entry.measurements)


def group_by_seed(entries: Iterable[Entry]) -> list[Group]:
    """A seed that comes again is no new evidence, so its experiment starts another group."""
    named = {entry.card.name: entry for entry in entries}
    recipes: dict[str, list[tuple[set[int], list[Entry]]]] = defaultdict(list)
    for entry in named.values():
        # An old result names its `evaluate` settings only in its protocol.
        old_protocol = "" if entry.results.settings else entry.results.protocol
        groups, seeds = recipes[_recipe(entry, named) + old_protocol], _seeds(entry)
        group = next((each for each in groups if not each[0] & seeds), None)
        if group is None:
            groups.append(group := (set(), []))
        group[0].update(seeds)
        group[1].append(entry)
    return [Group(members) for groups in recipes.values() for _, members in groups]


def _seeds(entry: Entry) -> set[int]:
    # With no epochs, every seed is a copy of the weights that it started from.
    return {run.seed for run in entry.card.runs} if entry.settings["train.epochs"] != "0" else {-1}


def _recipe(entry: Entry, named: Mapping[str, Entry]) -> str:
    """All that decides a result but the seed. A parent counts by its recipe, not by its name."""
    settings = {key: value for key, value in entry.settings.items() if key not in _ORIGINS}
    provenance = entry.card.provenance
    parent, start = named.get(entry.card.settings.get("from") or ""), provenance.get("parent_hash")
    # A name or a path may stand for other weights than it did when this was trained.
    if parent and parent.card.digest == start:
        start = _recipe(parent, {name: each for name, each in named.items() if each is not parent})
    inputs = [provenance.get(key) for key in ("data_hash", "source_hash")]
    return json_digest([settings, start, inputs, entry.card.facts.get("files")])


def _collect(records: Iterable[Metrics]) -> dict[str, list[float]]:
    values = defaultdict(list)
    for record in records:
        for key, value in record.items():
            values[key].append(value)
    return values


def _flatten(settings: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        else:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            yield prefix + key, text.replace('"', "")
