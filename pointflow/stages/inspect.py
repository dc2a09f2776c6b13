"""Says what a file, a folder of raw data, a set of shards or a model holds."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rich.cells import cell_len

from pointflow.data.inspection import Problems, Summary
from pointflow.data.inspection.raw import Progress, raw_summary
from pointflow.data.inspection.stored import holds, model_summary, shards_summary
from pointflow.errors import InputError
from pointflow.records import Manifest, ModelCard
from pointflow.stages.display import progress_bar, say

_ONLY_IN_JSON = ("definition", "settings")
_MOST_ROWS = 50
_STEPS = 1000


def inspect(path: Path, as_json: bool) -> None:
    problems = Problems()
    if as_json:
        _print_json(path, problems)
    else:
        with progress_bar("Reading") as bar:
            summary = _summarise(
                path, problems, lambda done: bar.update(int(done * _STEPS), _STEPS)
            )
        say(_shown(f"{path}: {summary.pop('kind')}"))
        for line in [*_lines(summary), "", *_problem_lines(problems.summary()["problems"])]:
            say(line)
    if problems.unreadable:
        raise InputError(f"{path} has files that cannot be used: {len(problems.unreadable):,}.")


def _summarise(path: Path, problems: Problems, advance: Progress) -> Summary:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    folder = path.parent if path.name in (Manifest.file_name, ModelCard.file_name) else path
    if holds(folder, Manifest, ".arrow"):
        return shards_summary(folder, problems)
    if holds(folder, ModelCard, ".safetensors"):
        return model_summary(folder, problems)
    return raw_summary(path, problems, advance)


def _print_json(path: Path, problems: Problems) -> None:
    """One object, even for a path that cannot be read."""

    def show(summary: Summary) -> None:
        text = json.dumps({"path": str(path), **summary, **problems.summary()})
        print(json.dumps(json.loads(text, parse_constant=lambda _: None), indent=2))  # no NaN

    try:
        show(_summarise(path, problems, lambda _: None))
    except (InputError, OSError) as error:
        problems.unreadable.append(str(error))
        show({"kind": None})
        raise


def _lines(summary: Summary, indent: str = "  ") -> Iterator[str]:
    """A line for each plain value, then a block for each list of rows and each nested summary."""
    blocks = []
    for key, value in summary.items():
        if value in (None, [], {}) or key in _ONLY_IN_JSON:
            continue
        title = indent + _shown(key.replace("_", " "))
        if isinstance(value, dict):
            blocks += ["", title, *_lines(value, indent + "  ")]
        elif isinstance(value, list) and isinstance(value[0], dict):
            blocks += ["", title, *(f"{indent}  {line}" for line in _table(value))]
        else:
            yield f"{title}: {_shown(value)}"
    yield from blocks


def _table(rows: list[Summary]) -> Iterator[str]:
    columns = []
    for key in rows[0]:
        values = [row[key] for row in rows[:_MOST_ROWS]]
        if key in _ONLY_IN_JSON or all(value is None for value in values):
            continue
        cells = [key.replace("_", " "), *map(_shown, values)]
        width, is_text = max(map(cell_len, cells)), any(isinstance(each, str) for each in values)
        padded = ((cell, " " * (width - cell_len(cell))) for cell in cells)
        columns.append([cell + gap if is_text else gap + cell for cell, gap in padded])
    yield from ("  ".join(cells).rstrip() for cells in zip(*columns, strict=True))
    yield from _remainder(len(rows))


def _problem_lines(problems: list[str]) -> Iterator[str]:
    yield "Problems" if problems else "No problems found."
    yield from (f"  {_shown(problem)}" for problem in problems[:_MOST_ROWS])
    yield from _remainder(len(problems))


def _remainder(count: int) -> list[str]:
    return [f"and {count - _MOST_ROWS:,} more, which --json lists"] if count > _MOST_ROWS else []


def _shown(value: Any) -> str:
    match value:
        case None:
            return ""
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return f"{round(value, 3):,.12g}" if abs(value) >= 1 else f"{value:.4g}"
        case list():
            return ", ".join(map(_shown, value))
    # A name in a user's file must not be able to steer the terminal.
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in str(value))
