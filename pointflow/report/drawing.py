"""Draws a task's figures as SVG."""

import base64
import io
import re
import warnings

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba_array
from matplotlib.figure import Figure as Canvas
from matplotlib.patches import Patch
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator, PercentFormatter
from PIL import Image

from pointflow.report.colours import class_colours
from pointflow.report.wording import shorten
from pointflow.tasks.figures import Bars, Confusion, Curves, Figure, Gallery, SideBySide, Tradeoff

_INK, _MUTED, _RULE = "#1c2430", "#5d6877", "#dde2e8"
_COLOURS = ["#2166ac", "#e08214", "#1b9e77", "#c5326b", "#7b5cb8", "#56b4e9", "#8c6d31", "#666666"]
_STYLE: dict = {
    "svg.fonttype": "none",  # the viewer's fonts then cover class names in any script
    "svg.hashsalt": "pointflow",  # the same figure gives the same bytes
    "text.parse_math": False,  # a dollar sign in a class name is only a dollar sign
    "font.size": 9,
    "text.color": _INK,
    "axes.labelcolor": _MUTED,
    "axes.edgecolor": _RULE,
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":", "-."]) * cycler(color=_COLOURS),
    "grid.color": _RULE,
    "grid.linewidth": 0.5,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.labelcolor": _INK,
    "ytick.labelcolor": _INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
# From x, y, z to across, up and nearness, for an eye high above one corner.
_VIEW = np.array([[0.866, 0.41, -0.287], [-0.5, 0.709, -0.497], [0, 0.574, 0.819]])
_MOST_NAMED_CLASSES = 100
_MOST_NUMBERED_CLASSES = 40
_MOST_MARKED_POINTS = 30
_NOT_XML = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_LARGE_PNG = re.compile(r'href="data:image/png;base64,([^"]{30000,})"')


def draw(figure: Figure, caption: str) -> str:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas = Canvas(figsize=(4.8, 3.2))
        axes = canvas.subplots()
        match figure:
            case Confusion():
                _draw_confusion(canvas, axes, figure)
            case Bars():
                _draw_bars(canvas, axes, figure)
            case Curves():
                _draw_curves(axes, figure)
            case SideBySide():
                _draw_side_by_side(canvas, axes, figure)
            case Tradeoff():
                _draw_tradeoff(axes, figure)
            case Gallery():
                _draw_gallery(canvas, axes, figure)
        axes.set_title(figure.title, loc="left", fontsize=11, fontweight="bold", pad=22)
        axes.annotate(caption, (0, 1), (0, 8), "axes fraction", "offset points", color=_MUTED)
        svg = io.StringIO()
        canvas.savefig(svg, format="svg", dpi=130, bbox_inches="tight", metadata={"Date": None})
    return _LARGE_PNG.sub(_as_webp, _NOT_XML.sub("\ufffd", svg.getvalue()))


def _as_webp(found: re.Match[str]) -> str:
    """matplotlib embeds only PNG, which is several times larger for photographs."""
    webp = io.BytesIO()
    Image.open(io.BytesIO(base64.b64decode(found[1]))).save(webp, "webp", quality=90)
    return f'href="data:image/webp;base64,{base64.b64encode(webp.getvalue()).decode()}"'


def _draw_confusion(canvas: Canvas, axes: Axes, figure: Confusion) -> None:
    count = len(figure.classes)
    side = np.clip(0.24 * count, 4, 20)
    canvas.set_size_inches(side, side)
    shares = figure.counts / figure.counts.sum(axis=1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    axes.set(xlabel="Predicted", ylabel="True")
    if count <= _MOST_NAMED_CLASSES:
        names = list(map(shorten, figure.classes))
        axes.set_xticks(range(count), names, rotation=45, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(count), names)
    for row, column in np.argwhere(figure.counts) if count <= _MOST_NUMBERED_CLASSES else ():
        colour = "white" if shares[row, column] > 0.5 else _INK
        label = str(figure.counts[row, column])
        axes.text(column, row, label, ha="center", va="center", color=colour, fontsize=7)


def _draw_bars(canvas: Canvas, axes: Axes, figure: Bars) -> None:
    lowest = sorted(figure.values.items(), key=lambda item: item[1])[:_MOST_NAMED_CLASSES]
    canvas.set_size_inches(3.5, np.clip(0.4 * len(lowest), 1.5, max(4, 0.24 * len(lowest))))
    bars = axes.barh(range(len(lowest)), [value for _, value in lowest], height=0.7)
    axes.bar_label(bars, fmt="{:.1%}", padding=4, color=_MUTED, fontsize=8)
    axes.set_yticks(range(len(lowest)), [shorten(name) for name, _ in lowest])
    axes.set(xlim=(0, 1), ylim=(-0.6, len(lowest) - 0.4))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    if len(lowest) < len(figure.values):
        axes.set_xlabel(f"The lowest {len(lowest)} of {len(figure.values)}")


def _draw_curves(axes: Axes, figure: Curves) -> None:
    for points in figure.lines.values():
        marker = "." if len(points) <= _MOST_MARKED_POINTS else ""
        axes.plot(list(points), list(points.values()), marker=marker)
    axes.set_xlabel(figure.x_label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    if figure.fractions:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid()
    if len(figure.lines) > 1:
        names = list(map(shorten, figure.lines))
        axes.legend(axes.lines, names, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def _draw_side_by_side(canvas: Canvas, axes: Axes, figure: SideBySide) -> None:
    across, up, nearness = (figure.xyz @ _VIEW).T
    order = nearness.argsort(kind="stable")
    # By percentiles, so that a stray point does not shrink the rest.
    (left, bottom), (right, top) = np.percentile([across, up], [0.1, 99.9], axis=1)
    step = 1.06 * (right - left) or 1
    colours = _colours(figure.classes)
    size = np.clip(5e4 / len(order), 0.8, 12)
    canvas.set_size_inches(10, 5)
    for place, (name, labels) in enumerate(
        {"True": figure.truth, "Predicted": figure.predicted}.items()
    ):
        x, paint = across[order] + place * step, colours[labels[order]]
        axes.scatter(x, up[order], size, paint, linewidths=0, rasterized=True)
        axes.text((left + right) / 2 + place * step, bottom, f"\n{name}", ha="center", va="top")
    axes.set(xlim=(left, right + step), ylim=(bottom, max(top, bottom + step / 10)), aspect=1)
    axes.set_axis_off()
    _name_colours(axes, figure.classes, np.union1d(figure.truth, figure.predicted))


def _draw_tradeoff(axes: Axes, figure: Tradeoff) -> None:
    axes.plot(*figure.points.T)
    for name, point in figure.marked.items():
        axes.plot(*point, marker="o", linestyle="")
        axes.annotate(name, point, (5, 5), textcoords="offset points")
    axes.set(xlabel=figure.x_label, ylabel=figure.y_label, xlim=(0, None), ylim=(0, None))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    axes.grid()


def _draw_gallery(canvas: Canvas, axes: Axes, figure: Gallery) -> None:
    rows, columns = len(figure.rows) or 1, max(map(len, figure.rows), default=1)
    canvas.set_size_inches(3.8 * columns, 3.2 * rows)
    axes.set_axis_off()
    colours, present = _colours(figure.classes), set()
    for row, pictures in enumerate(figure.rows):
        for column, picture in enumerate(pictures):
            place = (column / columns, 1 - (row + 0.9) / rows, 0.98 / columns, 0.9 / rows)
            cell, (height, width, _) = axes.inset_axes(place), picture.pixels.shape
            pixels = picture.pixels / 255
            if (mask := picture.mask) is not None:
                tinted = 0.35 * pixels + 0.65 * to_rgba_array(colours)[mask, :3]
                pixels = np.where(mask[..., None] < 0, pixels, tinted)
                present |= set(np.unique(mask[mask >= 0]))
            cell.imshow(pixels, extent=(0, width, height, 0))
            cell.set(xlim=(0, width), ylim=(height, 0), xticks=[], yticks=[], frame_on=False)
            cell.set_xlabel(picture.caption)
            for outline in picture.outlines:
                colour = colours[outline.label]
                cell.add_collection(LineCollection(list(outline.segments), colors=colour, lw=1.2))
                x, y = outline.segments.min(axis=(0, 1), initial=max(width, height)).clip(0)
                label = {"facecolor": colour, "pad": 1, "linewidth": 0}
                cell.text(x, y, outline.text, size=6, va="top", bbox=label, clip_on=True)
                present.add(outline.label)
    _name_colours(axes, figure.classes, np.array(sorted(present)))


def _colours(classes: list[str]) -> np.ndarray:
    """By label. The last is for -1."""
    return np.array([*class_colours(len(classes)), _RULE])


def _name_colours(axes: Axes, classes: list[str], present: np.ndarray) -> None:
    colours, present = _colours(classes), present[:_MOST_NUMBERED_CLASSES]
    names = [*map(shorten, classes), "no label"]
    patches = [Patch(color=colours[label]) for label in present]
    listed = [names[label] for label in present]
    axes.legend(patches, listed, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
