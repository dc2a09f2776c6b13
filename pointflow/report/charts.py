"""The charts that compare a leaderboard's rows, as the data that charts.js draws."""

from plotly.offline import get_plotlyjs

from pointflow.records import THROUGHPUT
from pointflow.report.entries import Group
from pointflow.report.leaderboards import Leaderboard
from pointflow.report.packing import Packed
from pointflow.report.wording import metric_name

LEADERS = 8  # rows that have a colour, a curve and scores by class
_CURVE_POINTS = 100


def plotting_library() -> str:
    return get_plotlyjs()


def charts(board: Leaderboard) -> list[Packed]:
    """Those that have something to show."""
    metric = metric_name(board.headline)
    found = [
        _speed(board, metric),
        _curves(board, f"validation/{board.headline}", f"Validation {metric}", fractions=True),
        _curves(board, "loss", "Training loss", fractions=False),
    ]
    return [chart for chart in found if chart["rows"]]


def _speed(board: Leaderboard, metric: str) -> Packed:
    def speed(group: Group) -> float:
        if not board.speed_unit:  # old results, which have only their training's
            return group.mean[THROUGHPUT]
        return group.costs.inference_per_s if group.costs else 0

    label = f"Inference, {board.speed_unit}" if board.speed_unit else "Training, samples/s"
    rows = [
        _row(rank, group, x=speed(group), y=group.score, error=group.deviation.get(board.headline))
        for rank, group in enumerate(board.groups, start=1)
        if speed(group)
    ]
    return {"kind": "speed", "title": f"Test {metric} against speed", "label": label, "rows": rows}


def _curves(board: Leaderboard, metric: str, title: str, fractions: bool) -> Packed:
    rows = []
    for rank, group in enumerate(board.groups[:LEADERS], start=1):
        if curve := group.curve(metric):
            step = -(-len(curve) // _CURVE_POINTS)
            epochs = sorted({*list(curve)[::step], max(curve)})
            rows.append(_row(rank, group, x=epochs, y=[float(f"{curve[x]:.4g}") for x in epochs]))
    return {"kind": "curves", "title": title, "fractions": fractions, "rows": rows}


def _row(rank: int, group: Group, **values: object) -> Packed:
    return {"rank": rank, "name": group.label, **values}
