"""Ranks the planned experiments, and brings MLflow up to date with them."""

from textwrap import TextWrapper

from pointflow.config.project import Project
from pointflow.records import Results
from pointflow.report import summaries
from pointflow.report.advice import advise
from pointflow.report.entries import Entry
from pointflow.report.leaderboards import Leaderboard, leaderboards
from pointflow.report.page import render_page
from pointflow.report.wording import listing
from pointflow.runtime.tracking.mirror import Mirror
from pointflow.stages.display import console, say, show_table
from pointflow.storage import whole_folder

_MOST_ROWS = 25  # of a board, in the terminal
_WRITERS = {
    "index.html": render_page,
    "summary.csv": summaries.summary_csv,
    "summary.md": summaries.summary_markdown,
    "classes.csv": summaries.classes_csv,
}


def compare(project: Project) -> None:
    # Not all of runs/, where an experiment lingers after its removal from params.yaml.
    folders = [project.runs / name for name in project.params.experiments]
    waiting = [folder for folder in folders if not (folder / Results.file_name).exists()]
    entries = [Entry.read(folder) for folder in folders if folder not in waiting]
    boards = leaderboards(entries)
    with whole_folder(project.reports) as reports:
        for name, write in _WRITERS.items():
            (reports / name).write_bytes(write(boards).encode())
    for board in boards:
        _show(board)
    if waiting:
        say(f"\nNot evaluated yet: {', '.join(folder.name for folder in waiting)}")
    with Mirror(project) as mirror:
        for entry in entries:
            mirror.show_outputs(entry.folder, entry.card, entry.results)
        mirror.show_report(project.reports)
    say(f"\nReport: {project.reports / 'index.html'}\nDashboard: pointflow ui")


def _show(board: Leaderboard) -> None:
    header, rows = summaries.terminal_table(board, console.width)
    show_table(board.title, header, rows[:_MOST_ROWS])
    advice, protocols = advise(board), board.protocols
    notes = [f"... and {len(rows) - _MOST_ROWS} more rows"] if len(rows) > _MOST_ROWS else []
    notes += [
        f"Protocol{f' of {listing(names)}' if len(protocols) > 1 else ''}: {protocol}"
        for protocol, names in protocols.items()
    ]
    notes += [line for each in board.references for line in summaries.describe(each)]
    wrapper = TextWrapper(console.width, "  ", "    ", break_on_hyphens=False)
    for note in [*notes, f"Use {advice.choice.label}. {advice.reason}", *advice.cautions]:
        say(wrapper.fill(note))
