"""A task's figures and examples, as the data that the page's scripts draw."""

import io
from base64 import b64encode
from collections.abc import Callable, Iterable

import numpy as np
from PIL import Image

from pointflow.records import Exhibits
from pointflow.report.colours import ERROR, NEUTRAL, OMISSION, class_colours
from pointflow.report.packing import Packed, Paint, Space, outline, pack
from pointflow.tasks.examples import MISSED, WRONG, Example, Panel, View
from pointflow.tasks.figures import Bars, Confusion, Figure, Tradeoff

_MOST_CLASSES = 40  # in a figure; those with the most errors, or the lowest values
_STEP = 2**-13  # of a cloud's radius, which leaves 16 bits room for stray points


def exhibits(figures: Iterable[Figure], examples: Iterable[Example]) -> Exhibits:
    return Exhibits(
        figures=[chart for figure in figures if (chart := _chart(figure))],
        examples=[_example(each) for each in examples],
    )


def _chart(figure: Figure) -> Packed | None:
    """None for pictures of samples: the examples take their place."""
    match figure:
        case Confusion(title, classes, counts):
            totals = counts.sum(axis=1)
            errors = totals + counts.sum(axis=0) - 2 * counts.diagonal()
            kept = np.sort(np.argsort(-errors, kind="stable")[:_MOST_CLASSES])
            return {
                "kind": "confusion",
                "title": title + _part("most confused", len(classes)),
                "classes": [classes[each] for each in kept],
                "counts": counts[np.ix_(kept, kept)].tolist(),
                "totals": totals[kept].tolist(),
            }
        case Bars(title, values):
            lowest = sorted(values.items(), key=lambda item: item[1])[:_MOST_CLASSES]
            return {"kind": "bars", "title": title + _part("lowest", len(values)), "bars": lowest}
        case Tradeoff(title, x_label, y_label, points, marked):
            x, y = points.round(4).T.tolist()
            curve = {"x": x, "y": y, "labels": [x_label, y_label], "marked": list(marked.items())}
            return {"kind": "tradeoff", "title": title, **curve}
    return None


def _part(which: str, classes: int) -> str:
    return f": the {_MOST_CLASSES} {which} of {classes}" if classes > _MOST_CLASSES else ""


def _example(example: Example) -> Packed:
    # The labels that are no class count from the end.
    colours = [*class_colours(len(example.classes)), OMISSION, ERROR, NEUTRAL]
    names = dict(enumerate(example.classes)) | {WRONG: "wrong", MISSED: "missed"}
    panels = [panel for view in example.views for panel in view.panels]
    present = {each.label for panel in panels for each in panel.outlines}
    present.update(*(np.unique(each.labels).tolist() for each in panels if each.labels is not None))
    return {
        "name": example.name,
        "note": example.note,
        "legend": [[name, colours[label]] for label, name in names.items() if label in present],
        "views": [_view(view, colours) for view in example.views],
    }


def _view(view: View, colours: list[str]) -> Packed:
    if view.backdrop.ndim == 3:
        panels = [_panel(each, colours, np.asarray) for each in view.panels]
        return {"image": _webp(view.backdrop), "panels": panels}
    space = Space(view.backdrop)
    steps = (space(view.backdrop) / _STEP).round().clip(-(2**15), 2**15 - 1).astype(np.int16)
    panels = [_panel(each, colours, space) for each in view.panels]
    return {"xyz": pack(steps), "step": _STEP, "panels": panels}


def _panel(panel: Panel, colours: list[str], place: Callable[[np.ndarray], np.ndarray]) -> Packed:
    return {
        "caption": panel.caption,
        "paint": None if panel.labels is None else Paint.by_label(panel.labels, colours).packed(),
        "outlines": [
            outline(place(each.segments), colours[each.label], each.text) for each in panel.outlines
        ],
    }


def _webp(pixels: np.ndarray) -> str:
    webp = io.BytesIO()
    Image.fromarray(pixels).save(webp, "webp", quality=85)
    return f"data:image/webp;base64,{b64encode(webp.getvalue()).decode()}"
