"""The report: one HTML file that needs nothing else."""

from base64 import b64encode

from jinja2 import Environment, PackageLoader, StrictUndefined

from pointflow.report.curves import CURVE_NAMES, learning_curves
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
    """The task's own. The page shows the learning curves of all entries together."""
    paths = sorted((entry.folder / "figures").glob("*.svg"))
    return {
        each.stem: _data_uri(each.read_bytes()) for each in paths if each.stem not in CURVE_NAMES
    }


def _data_uri(svg: bytes) -> str:
    return f"data:image/svg+xml;base64,{b64encode(svg).decode()}"
