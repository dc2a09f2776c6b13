"""The leaderboards as plain tables: for the terminal, for spreadsheets and in Markdown."""

import html
import re
from collections.abc import Iterable, Iterator
from typing import Any

from pointflow.report.advice import advise
from pointflow.report.leaderboards import Column, Leaderboard, Reference
from pointflow.report.spreadsheet import csv_text
from pointflow.report.wording import metric_name, shorten

_MARKUP = re.compile(r"[\\`*_\[\]|$~#@]|:(?=\S)")
_GAP = 2  # between the terminal's columns


def terminal_table(board: Leaderboard, width: int) -> tuple[list[str], list[list[str]]]:
    """The header and the rows, with as many columns as fit."""
    names = [shorten(group.label, max(12, width * 2 // 5)) for group in board.groups]
    room = width - max(map(len, ["experiment", *names]))
    kept: list[Column] = []
    for column in [board.scores[0], *board.costs[:4], *board.scores[1:], *board.costs[4:]]:
        # Headings wrap, at ten characters or at their longest word.
        texts = [column.heading[:10], *column.heading.split(), *(c.text for c in column.cells)]
        room -= _GAP + max(map(len, texts))
        if room >= 0 or not kept:
            kept.append(column)
    return _table(names, [each for each in [*board.scores, *board.costs] if each in kept])


def summary_csv(boards: Iterable[Leaderboard]) -> str:
    """A line for each row, with fractions at full precision."""
    lines = []
    for board in boards:
        choice = advise(board).choice
        for place, group in enumerate(board.groups):
            costs = group.costs
            line = _naming(board, group.name) | {"model": group.first.settings["model.name"]}
            line |= {"rank": place + 1, "recommended": group is choice, "headline": board.headline}
            line |= {column.key: column.cells[place].value for column in board.costs}
            line |= {
                "inference_unit": costs and costs.inference_unit,
                "hardware": costs and costs.hardware,
                "protocol": group.protocol,
                "weakest_class": group.weakest_class,
            }
            for key in (column.key for column in board.scores):
                line |= {key: group.mean.get(key), f"{key}_deviation": group.deviation.get(key)}
            lines.append(line)
    return _csv(lines)


def classes_csv(boards: Iterable[Leaderboard]) -> str:
    return _csv(
        [
            _naming(board, group.name) | {"class": name, "metric": metric, "value": value}
            for board in boards
            for group in board.groups
            for metric in [group.class_metric]
            for name, value in group.per_class.items()
        ]
    )


def summary_markdown(boards: Iterable[Leaderboard]) -> str:
    return "\n".join(["# Test results\n", *(line for each in boards for line in _section(each))])


def describe(reference: Reference) -> Iterator[str]:
    for model, percent, source in reference.scores:
        scores = ", ".join(f"{metric_name(key)} {value:g}" for key, value in percent.items())
        yield f"Published for {reference.benchmark}: {model}, {scores} ({source})"


def _section(board: Leaderboard) -> Iterator[str]:
    advice = advise(board)
    yield f"## {_escape(board.title)}\n"
    yield f"**Use {_escape(advice.choice.label)}.** {_escape(advice.reason)}"
    yield "".join(f"{each}\n" for each in advice.cautions)
    header, rows = _table([each.name for each in board.groups], [*board.scores, *board.costs])
    yield _markdown_row([*header, "weakest class", "protocol"])
    yield "|---|" + "--:|" * (len(header) - 1) + "---|---|"
    for row, group in zip(rows, board.groups, strict=True):
        yield _markdown_row([*row, group.weakest_class, group.protocol])
    yield ""
    for reference in board.references:
        ours = f". Comparable: {', '.join(reference.ours)}."
        yield "".join(f"- {_escape(line + ours)}\n" for line in describe(reference))


def _table(names: list[str], columns: list[Column]) -> tuple[list[str], list[list[str]]]:
    rows = [[name, *(each.cells[row].text for each in columns)] for row, name in enumerate(names)]
    return ["experiment", *(column.heading for column in columns)], rows


def _naming(board: Leaderboard, experiment: str) -> dict[str, Any]:
    named = {key: board.card.settings[key] for key in ("dataset", "task")}
    named |= {"leaderboard": board.problem, "experiment": experiment}
    return named | {"generated_data": board.card.generated}


def _csv(lines: list[dict[str, Any]]) -> str:
    columns = list(dict.fromkeys(key for line in lines for key in line)) or ["experiment"]
    return csv_text(columns, (map(line.get, columns) for line in lines))


def _markdown_row(cells: list[str]) -> str:
    return f"| {' | '.join(map(_escape, cells))} |"


def _escape(text: str) -> str:
    return html.escape(_MARKUP.sub(r"\\\g<0>", " ".join(text.split())), quote=False)
