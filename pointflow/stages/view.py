"""Shows a scan, a mesh or a frame: in a window or, with no display, as a page."""

from itertools import islice
from pathlib import Path

import numpy as np
from rich.text import Text

from pointflow.config.settings import suggest
from pointflow.data.formats import Cloud
from pointflow.data.frames.box_file import read_boxes
from pointflow.data.frames.frame import Frame
from pointflow.data.frames.reading import read_frame
from pointflow.data.preview import as_points, preview
from pointflow.errors import InputError
from pointflow.report.colouring import attributes, colour_by, varies
from pointflow.report.scan_page import MARK, render_scan
from pointflow.runtime.window import has_display, show_window
from pointflow.stages.display import console, progress_bar, say
from pointflow.storage import write_file
from pointflow.tasks.examples import box_edges
from pointflow.tasks.figures import Outline

WINDOW_POINTS, PAGE_POINTS = 3_000_000, 500_000
_ALIASES = {"color": "colour", "rgb": "colour", "height": "z"}
_SURFACE_POINTS = 200_000
_PAGE_COLOURINGS = 12


def view(path: Path, colour: str | None, boxes: Path | None, html: Path | None) -> None:
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    frame = _frame(path)
    outlines = _boxes(boxes, frame)
    if html is None and has_display():
        if _in_window(path, _read(path, frame, WINDOW_POINTS), colour, outlines):
            return
        say("The display could not open a window.")
    html = html or Path(f"{path.resolve().name}.html")
    _check_ours(html)
    _as_page(path, _read(path, frame, PAGE_POINTS), colour, outlines, html)
    say(f"Open {html} in a browser.")


def _in_window(path: Path, cloud: Cloud, colour: str | None, boxes: list[Outline]) -> bool:
    name, values = next(iter(_choices(path, cloud, colour).items()))
    paint, legend = colour_by(name, values)
    say(f"Coloured by {name}")  # Open3D's window has no text
    for text, shade in legend:
        console.print(Text.assemble(("  ██ ", shade), text))
    return show_window(path.name, cloud, paint, boxes)


def _as_page(
    path: Path, cloud: Cloud, colour: str | None, boxes: list[Outline], html: Path
) -> None:
    low, high = cloud.xyz.min(axis=0), cloud.xyz.max(axis=0)
    spans = (f"{axis} {a:,.2f} to {b:,.2f}" for axis, a, b in zip("xyz", low, high, strict=True))
    solid, cloud = cloud.triangles is not None, as_points(cloud, _SURFACE_POINTS, str(path))
    colourings = {
        name: colour_by(name, values)
        for name, values in islice(_choices(path, cloud, colour).items(), _PAGE_COLOURINGS)
    }
    summary = " · ".join([f"{len(cloud.xyz):,} points shown", *spans])
    write_file(html, render_scan(path.name, summary, cloud.xyz, colourings, boxes, solid))


def _choices(path: Path, cloud: Cloud, colour: str | None) -> dict[str, np.ndarray]:
    """The attributes that vary, after the one that was asked for."""
    found = attributes(cloud)
    asked = (colour or next(iter(found))).lower()
    spellings = asked, f"scalar_{asked}", _ALIASES.get(asked, asked)
    name = next((each for each in spellings if each in found), None)
    if name is None:
        raise InputError(f"{path} has no `{colour}` to colour by. {suggest(asked, found)}")
    return {name: found[name]} | {key: each for key, each in found.items() if varies(each)}


def _frame(path: Path) -> Frame | None:
    if path.is_dir() and not (path / "intrinsics.txt").exists():
        raise InputError(f"{path} is a folder, and not one frame's. Name one of its files.")
    return read_frame(path) if path.is_dir() or path.suffix.lower() == ".json" else None


def _boxes(file: Path | None, frame: Frame | None) -> list[Outline]:
    """The file's, or else the frame's own."""
    if file:
        boxes, names, confidence = read_boxes(file)
        boxes = frame.axes.to_upright(boxes) if frame else boxes
    elif frame and frame.names:
        boxes, names, confidence = frame.boxes, frame.names, None
    else:
        return []
    labels = np.unique(names, return_inverse=True)[1].tolist()
    if confidence is not None:
        names = [f"{name} {score:.2f}" for name, score in zip(names, confidence, strict=True)]
    return list(map(Outline, box_edges(boxes), labels, names))


def _read(path: Path, frame: Frame | None, most: int) -> Cloud:
    with progress_bar(f"Reading {path.name}") as bar:
        cloud, total, broken = preview(path, frame, most, bar.update)
    left_out = f", and leaving out {broken:,} that are not finite" if broken else ""
    say(f"{path}: showing {len(cloud.xyz):,} of {total:,} points{left_out}")
    return cloud


def _check_ours(html: Path) -> None:
    if html.is_file():
        with html.open("rb") as file:
            if MARK in file.read(256):
                return
    if html.exists() or html.is_symlink():
        raise InputError(f"{html} exists, and `view` did not write it. Name another with --html.")
