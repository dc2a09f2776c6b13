"""The report: one HTML file that needs nothing else."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined

from pointflow.report.curves import learning_curves
from pointflow.report.drawing import draw
from pointflow.report.leaderboards import Entry, Leaderboard


def render_page(boards: list[Leaderboard]) -> str:
    templates = Environment(
        loader=PackageLoader("pointflow", "report"), autoescape=True, undefined=StrictUndefined
    )
    return templates.get_template("page.html").render(
        boards=boards, curves=_curves, figures=_figures
    )


def _curves(board: Leaderboard) -> dict[str, str]:
    first = board.entries[0]
    curves = learning_curves([entry.card for entry in board.entries], first.results.headline)
    caption = first.card.data_caption
    return {name: _data_uri(draw(figure, caption).encode()) for name, figure in curves.items()}


def _figures(entry: Entry) -> dict[str, str]:
    paths = sorted((entry.folder / "figures").glob("*.svg"))
    return {path.stem: _data_uri(path.read_bytes()) for path in paths}


def _data_uri(svg: bytes) -> str:
    return f"data:image/svg+xml;base64,{b64encode(svg).decode()}"
