"""Saved views of the runs table, which MLflow would otherwise show without a single score."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import zip_longest
from typing import Any

from pointflow.records import THROUGHPUT, Results

_TAG = "mlflow.sharedViewState.leaderboard-"
_COSTS = ("parameters", THROUGHPUT, "inference_per_s", "peak_memory_bytes")
_TAGS = ("classes", "data", "protocol")  # which say whether two scores compare
_MOST_SCORES = 2


def leaderboard(task: str, results: Results) -> tuple[str, str]:
    """The experiment's tag that holds a task's view."""
    others = [key for key in results.mean if key not in (results.headline, *_COSTS)]
    metrics = [*[results.headline, *others][:_MOST_SCORES], *_COSTS]
    columns = [f"metrics.`{key}`" for key in metrics]
    state = {
        "searchFilter": f"tags.task = '{task}'",
        "orderByKey": columns[0],
        "orderByAsc": False,
        **_showing([*columns, *(f"tags.`{key}`" for key in _TAGS)]),
    }
    view = {"name": f"Leaderboard: {task}", "createdAt": 0, "state": json.dumps(state)}
    return _TAG + task, json.dumps(view)


def first_settings(experiments: Iterable[Any]) -> Iterator[tuple[str, Any]]:
    """For the browser's local storage: each experiment opens with its leaderboards' columns."""
    yield "mlflow.workflowType_v1", "machine_learning"  # not the pages for language models
    yield "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", True  # or it covers the table
    for experiment in experiments:
        views = []
        for tag, view in sorted(experiment.tags.items()):
            if tag.startswith(_TAG):
                with suppress(ValueError, KeyError):  # a user has saved over it
                    views.append(json.loads(json.loads(view)["state"])["selectedColumns"])
        # Side by side, so that every task's headline comes first.
        if columns := [each for rank in zip_longest(*views) for each in rank if each]:
            page = f'ExperimentPage-["{experiment.experiment_id}"]'
            yield f"MLflowLocalStorage-1.1-{page}-ReactComponentState", _showing(columns)


def _showing(columns: list[str]) -> dict[str, Any]:
    widths = {column: max(90, 7 * len(column) - 40) for column in columns}  # pixels
    return {
        "selectedColumns": [*widths],
        "columnOrder": [*widths],
        "columnWidths": widths,
    }
