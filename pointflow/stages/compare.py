"""Ranks the planned experiments, and brings MLflow up to date with them."""

from pointflow.config.project import Project
from pointflow.records import Results
from pointflow.report.leaderboards import Entry, leaderboards
from pointflow.report.page import render_page
from pointflow.runtime.mlflow_mirror import Mirror
from pointflow.stages.display import say, show_table
from pointflow.storage import whole_folder


def compare(project: Project) -> None:
    # Not all of runs/, where an experiment lingers after its removal from params.yaml.
    folders = [project.runs / name for name in project.params.experiments]
    waiting = [folder for folder in folders if not (folder / Results.file_name).exists()]
    entries = [Entry.read(folder) for folder in folders if folder not in waiting]
    boards = leaderboards(entries)
    with whole_folder(project.reports) as reports:
        (reports / "index.html").write_bytes(render_page(boards).encode())
    with Mirror(project) as mirror:
        for entry in entries:
            mirror.show_outputs(entry.folder, entry.card, entry.results)
    for board in boards:
        show_table(board.title, board.header, board.rows)
        for protocol, names in board.protocols.items():
            say(f"  {protocol}: {', '.join(names)}")
    if waiting:
        say(f"\nNot evaluated yet: {', '.join(folder.name for folder in waiting)}")
    say(f"\nReport: {project.reports / 'index.html'}\nDashboard: pointflow ui")
