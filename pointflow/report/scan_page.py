"""One scan, mesh or frame, as an HTML page that needs nothing else."""

from collections.abc import Mapping, Sequence

import numpy as np

from pointflow.report.colouring import Colouring
from pointflow.report.colours import class_colour
from pointflow.report.packing import Space, outline, pack
from pointflow.report.viewer import render
from pointflow.tasks.figures import Outline

MARK = b'<meta name="generator" content="pointflow view">'


def render_scan(
    name: str,
    summary: str,
    xyz: np.ndarray,
    colourings: Mapping[str, Colouring],
    boxes: Sequence[Outline],
    solid: bool,
) -> str:
    """The page opens on the first colouring. `solid` says that the points lie on a mesh."""
    space = Space(xyz)
    outlines = [outline(space(box.segments), class_colour(box.label), box.text) for box in boxes]
    view = {"xyz": pack(space(xyz).astype(np.float32)), "step": 1, "solid": solid}
    return render(
        "scan_page.html",
        name=name,
        summary=summary,
        view={**view, "panels": [{"outlines": outlines}]},
        colourings=[(key, each.paint.packed(), each.legend) for key, each in colourings.items()],
    )
