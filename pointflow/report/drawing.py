"""Draws a task's figures as SVG."""

import io
import warnings

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pointflow.tasks.figures import Bars, Confusion, Curves, Figure

_STYLE: dict = {
    "svg.fonttype": "none",  # the viewer's fonts then cover class names in any script
    "svg.hashsalt": "pointflow",  # the same figure gives the same bytes
    "text.parse_math": False,  # a dollar sign in a class name is only a dollar sign
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_MOST_NAMED_CLASSES = 100
_MOST_NUMBERED_CLASSES = 20


def draw(figure: Figure, caption: str) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas = Canvas(figsize=(5, 3.5))
        axes = canvas.subplots()
        match figure:
            case Confusion():
                _draw_confusion(canvas, axes, figure)
            case Bars():
                _draw_bars(canvas, axes, figure)
            case Curves():
                _draw_curves(axes, figure)
        axes.set_title(f"{figure.title}\n{caption}", fontsize=10)
        svg = io.StringIO()
        canvas.savefig(svg, format="svg", bbox_inches="tight", metadata={"Date": None})
    return svg.getvalue()


def _draw_confusion(canvas: Canvas, axes: Axes, figure: Confusion) -> None:
    count = len(figure.classes)
    side = np.clip(0.2 * count, 4, 20)
    canvas.set_size_inches(side, side)
    shares = figure.counts / figure.counts.sum(axis=1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    axes.set(xlabel="Predicted", ylabel="True")
    if count <= _MOST_NAMED_CLASSES:
        axes.set_xticks(range(count), figure.classes, rotation=90)
        axes.set_yticks(range(count), figure.classes)
    for row, column in np.argwhere(figure.counts) if count <= _MOST_NUMBERED_CLASSES else ():
        colour = "white" if shares[row, column] > 0.5 else "black"
        label = str(figure.counts[row, column])
        axes.text(column, row, label, ha="center", va="center", color=colour, fontsize=7)


def _draw_bars(canvas: Canvas, axes: Axes, figure: Bars) -> None:
    lowest = sorted(figure.values.items(), key=lambda item: item[1])[:_MOST_NAMED_CLASSES]
    canvas.set_size_inches(4, max(2, 0.22 * len(lowest)))
    axes.barh(range(len(lowest)), [value for _, value in lowest])
    axes.set_yticks(range(len(lowest)), [name for name, _ in lowest])
    axes.set(xlim=(0, 1), ylim=(-0.6, len(lowest) - 0.4))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    if len(lowest) < len(figure.values):
        axes.set_xlabel(f"The lowest {len(lowest)} of {len(figure.values)}")


def _draw_curves(axes: Axes, figure: Curves) -> None:
    lines = [axes.plot(*zip(*each.items(), strict=True), ".-")[0] for each in figure.lines.values()]
    axes.set_xlabel(figure.x_label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.grid(alpha=0.3)
    axes.legend(lines, figure.lines, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
