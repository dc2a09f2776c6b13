"""Ranks the experiments that were tested on the same samples, for the same task and classes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from pointflow.records import THROUGHPUT, ModelCard
from pointflow.report import wording
from pointflow.report.entries import Entry, Group, group_by_seed
from pointflow.tasks.published import BENCHMARKS, Published


class Cell(NamedTuple):
    text: str = ""
    value: float | None = None


class Column(NamedTuple):
    key: str
    heading: str
    cells: list[Cell]


class Reference(NamedTuple):
    """Published scores, and our rows of the same data and protocol."""

    benchmark: str
    ours: list[str]
    scores: list[Published]


@dataclass(frozen=True)
class Leaderboard:
    groups: list[Group]  # best first
    version: str = ""  # of the data, if another board differs in nothing else

    @property
    def card(self) -> ModelCard:
        return self.groups[0].first.card

    @property
    def headline(self) -> str:
        return self.groups[0].first.results.headline

    @property
    def problem(self) -> str:
        settings, facts = self.card.settings, self.card.facts
        left_out = settings.get("leave_out")
        parts = [
            f"{settings['task']}, {len(facts['classes'])} classes",
            left_out and f"without {wording.listing(left_out, 3)}",
            "seen" in facts and f"unseen: {wording.listing(self.card.scored_classes, 3)}",
            self.groups[0].first.has_folds and "cross-validated",
            self.version and f"data {self.version}",
        ]
        return ", ".join(part for part in parts if part)

    @property
    def title(self) -> str:
        return f"{self.card.data_caption}: {self.problem}"

    @cached_property
    def speed_unit(self) -> str | None:
        return next((f"{each.costs.inference_unit}/s" for each in self.groups if each.costs), None)

    @cached_property
    def scores(self) -> list[Column]:
        """The headline first."""
        found = [self.headline, *(metric for group in self.groups for metric in group.mean)]
        return [
            Column(key, wording.metric_heading(key), [_score(each, key) for each in self.groups])
            for key in dict.fromkeys(found)
            if key != THROUGHPUT
        ]

    @cached_property
    def costs(self) -> list[Column]:
        """Those that any row has, the most telling first."""
        rows = [_costs(group) for group in self.groups]
        headings = {
            "inference_per_s": f"inference {self.speed_unit}",
            "parameters": "parameters",
            "seeds": "seeds",
            "train_seconds": "training time",
            "peak_memory_bytes": "peak memory",
            THROUGHPUT: "training samples/s",
        }
        return [
            Column(key, heading, [row.get(key, Cell()) for row in rows])
            for key, heading in headings.items()
            if any(key in row for row in rows)
        ]

    @property
    def protocols(self) -> dict[str, list[str]]:
        """The rows that were scored in each way."""
        return self._rows_by(lambda group: group.protocol)

    @property
    def hardware(self) -> dict[str, dict[str, list[str]]]:
        return {
            "Trained on": self._rows_by(lambda group: group.training_hardware),
            "Timed on": self._rows_by(lambda group: group.costs and group.costs.hardware),
        }

    @property
    def references(self) -> list[Reference]:
        ours = self._rows_by(lambda group: group.first.results.benchmark)
        return [
            Reference(name, ours[name], each.scores)
            for name, each in BENCHMARKS.items()
            if name in ours
        ]

    @cached_property
    def differences(self) -> dict[str, list[str | None]]:
        """Each row's value of the settings that differ. None where it has no such setting."""
        rows = [group.first.settings for group in self.groups]
        keys = dict.fromkeys(key for row in rows for key in row)
        # A section that is switched off, such as `null`, stands for each of its keys.
        values = {
            key: [row.get(key, row.get(key.rpartition(".")[0])) for row in rows] for key in keys
        }
        # What only some models have, and those agree on, follows from the choice of model.
        return {key: each for key, each in values.items() if len({*each} - {None}) > 1}

    def _rows_by(self, key: Callable[[Group], Any]) -> dict[str, list[str]]:
        names = defaultdict(list)
        for group in filter(key, self.groups):
            names[key(group)].append(group.label)
        return names


def leaderboards(entries: Iterable[Entry]) -> list[Leaderboard]:
    boards = defaultdict(list)
    for group in group_by_seed(entries):
        card = group.first.card
        tested = group.first.has_folds, card.facts.get("seen"), *card.facts["classes"]
        problem = card.settings["dataset"], card.settings["task"], tested
        boards[problem, card.provenance.get("data_hash", "")].append(group)
    versions = Counter(problem for problem, _ in boards)
    return [
        Leaderboard(
            sorted(groups, key=lambda group: -group.score),
            data[:8] if versions[problem] > 1 else "",
        )
        for (problem, data), groups in boards.items()
    ]


def _score(group: Group, key: str) -> Cell:
    parts = {"{}": group.mean, " ± {}": group.deviation, " (best {})": group.best}
    shown = (form.format(wording.score(key, of[key])) for form, of in parts.items() if key in of)
    return Cell("".join(shown), group.mean.get(key))


def _costs(group: Group) -> dict[str, Cell]:
    values: dict[str, tuple[float, Callable[[float], str]]] = {
        "seeds": (len(group.runs), str),
        "parameters": (group.first.card.parameters, wording.amount),
        "train_seconds": (group.train_seconds, wording.duration),
        THROUGHPUT: (group.mean[THROUGHPUT], wording.amount),
    }
    if costs := group.costs:
        values["inference_per_s"] = costs.inference_per_s, wording.amount
        values["peak_memory_bytes"] = costs.peak_memory_bytes, wording.memory
    return {key: Cell(show(value), value) for key, (value, show) in values.items()}
