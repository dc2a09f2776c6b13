"""The report: one HTML file that needs nothing else."""

from base64 import b64encode
from itertools import zip_longest
from pathlib import Path
from statistics import fmean

from pointflow.records import Exhibits
from pointflow.report import wording
from pointflow.report.advice import advise
from pointflow.report.charts import LEADERS, charts, plotting_library
from pointflow.report.curves import CURVE_NAMES
from pointflow.report.entries import Entry, Group
from pointflow.report.leaderboards import Leaderboard
from pointflow.report.packing import Packed
from pointflow.report.viewer import render
from pointflow.storage import file_digest

# Plotly takes 5 MB. The exhibits have what the tables leave, which grow only slowly with the rows.
PAGE_BYTES = 20_000_000
_MOST_CLASSES = 100
_LONGEST_SETTING = 200


def render_page(boards: list[Leaderboard]) -> str:
    def page(exhibits: dict[Group, Packed]) -> str:
        return render(
            "page.html",
            boards=[(board, advise(board)) for board in boards],
            exhibits=exhibits,
            charts=charts,
            by_class=_by_class,
            leaders=LEADERS,
            longest_setting=_LONGEST_SETTING,
            plotly=plotting_library(),
            wording=wording,
        )

    return page(_exhibits(boards, room=PAGE_BYTES - len(page({}).encode())))


def _by_class(board: Leaderboard) -> dict[str, list[float | None]]:
    """The leaders' scores, with the hardest classes first."""
    rows = [group.per_class for group in board.groups[:LEADERS]]
    names = list(dict.fromkeys(name for row in rows for name in row))
    names.sort(key=lambda name: fmean(row[name] for row in rows if name in row))
    return {name: [row.get(name) for row in rows] for name in names[:_MOST_CLASSES]}


def _exhibits(boards: list[Leaderboard], room: float) -> dict[Group, Packed]:
    """As many as fit: of each board's choice, then of each one's first row, its second, ..."""
    ranked = zip_longest(*([advise(board).choice, *board.groups] for board in boards))
    found = {}
    for group in dict.fromkeys(group for rank in ranked for group in rank if group):
        files = _files(group.first)
        # Base64 adds a third to an SVG.
        size = sum(each.stat().st_size * (1.4 if each.suffix == ".svg" else 1) for each in files)
        if files and size <= room:
            room -= size
            found[group] = _read(group.first.folder, files).model_dump()
    return found


def _files(entry: Entry) -> list[Path]:
    """Its exhibits, or its drawn figures if it has none or they are another evaluation's."""
    exhibits = entry.folder / Exhibits.file_name
    if exhibits.exists() and file_digest(exhibits) == entry.results.exhibits_sha256:
        return [exhibits]
    drawn = sorted(entry.folder.glob("figures/*.svg"))
    return [each for each in drawn if each.stem not in CURVE_NAMES]


def _read(folder: Path, files: list[Path]) -> Exhibits:
    drawn = [
        {"kind": "svg", "name": each.stem, "data": b64encode(each.read_bytes()).decode()}
        for each in files
        if each.suffix == ".svg"
    ]
    return Exhibits(figures=drawn) if drawn else Exhibits.read(folder)
