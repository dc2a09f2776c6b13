"""Ranks the experiments that share a dataset, a task and their classes."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pointflow.errors import InputError
from pointflow.records import NOT_FRACTIONS, THROUGHPUT, Metrics, ModelCard, Results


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

    def score(self, metric: str) -> str:
        def shown(values: Metrics, form: str) -> str:
            if metric not in values:
                return ""
            value = values[metric]
            return form.format(f"{value:.2f}" if metric in NOT_FRACTIONS else f"{100 * value:.1f}")

        results = self.results
        return (
            shown(results.mean, "{}")
            + shown(results.deviation, " ± {}")
            + shown(results.best, " (best {})")
        )


@dataclass(frozen=True)
class Leaderboard:
    entries: list[Entry]  # best first

    @property
    def title(self) -> str:
        card = self.entries[0].card
        return f"{card.data_caption}: {card.settings['task']}, {len(card.facts['classes'])} classes"

    @property
    def metrics(self) -> list[str]:
        found = dict.fromkeys(metric for entry in self.entries for metric in entry.results.mean)
        return [metric for metric in found if metric != THROUGHPUT]

    @property
    def header(self) -> list[str]:
        scores = [
            metric.replace("_", " ") + ("" if metric in NOT_FRACTIONS else " %")
            for metric in self.metrics
        ]
        return ["experiment", *scores, "seeds", "parameters", "train samples/s"]

    @property
    def rows(self) -> list[list[str]]:
        return [
            [
                entry.card.name,
                *map(entry.score, self.metrics),
                str(len(entry.card.runs)),
                f"{entry.card.parameters:,}",
                f"{entry.results.mean[THROUGHPUT]:,.0f}",
            ]
            for entry in self.entries
        ]

    @property
    def protocols(self) -> dict[str, list[str]]:
        """The experiments that were scored in each way."""
        names = defaultdict(list)
        for entry in self.entries:
            names[entry.results.protocol].append(entry.card.name)
        return names


def leaderboards(entries: Iterable[Entry]) -> list[Leaderboard]:
    groups = defaultdict(list)
    for entry in entries:
        settings, classes = entry.card.settings, entry.card.facts["classes"]
        groups[settings["dataset"], settings["task"], *classes].append(entry)
    return [
        Leaderboard(sorted(group, key=lambda each: -each.results.mean[each.results.headline]))
        for group in groups.values()
    ]
