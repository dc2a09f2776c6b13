"""Draws square areas of scans, up to a number of points, so that every class is among them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pointflow.data import formats
from pointflow.data.datasets import Source
from pointflow.data.splits import lot

Labelled = tuple[np.ndarray, np.ndarray]  # (N, 3) coordinates, and (N,) class indices or -1

_AREAS = 64  # to aim for
_AREA_POINTS = (50_000, 2**20)  # Fewer would give crops and the ground too little to go by.
# Reading a split stops after this many files and times the points wanted, if no class is missing.
CHOICE = 8
_COVER = 3  # areas for each class, since one may be held out
_THINNING = 3  # of the points around an area
_CELLS = 2**26  # along each axis: a cell's number and a class fit in 63 bits
_CLASSES = 2**10


@dataclass(frozen=True)
class Grid:
    centre: tuple[float, float]
    side: float

    def cells(self, xyz: np.ndarray) -> np.ndarray:
        """Each point's cell. A point with no place is in the first."""
        steps = np.nan_to_num(np.floor((xyz[:, :2] - self.centre) / self.side), nan=-np.inf)
        x, y = (steps + _CELLS // 2).clip(0, _CELLS - 1).astype(np.int64).T
        return x * _CELLS + y

    def around(self, xyz: np.ndarray) -> np.ndarray:
        """(4, N): the cells within half a side of each point."""
        corners = self.side / 2 * np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])
        return np.stack([self.cells(xyz[:, :2] + corner) for corner in corners])


@dataclass(frozen=True, kw_only=True)
class Areas(Source):
    """Some cells of a file."""

    grid: Grid
    cells: tuple[int, ...]

    def needs(self, xyz: np.ndarray) -> np.ndarray:
        """(N,): its points, and some around them, since a cell may be all roof."""
        needed, some = np.isin(self.grid.cells(xyz), self.cells), slice(None, None, _THINNING)
        needed[some] |= np.isin(self.grid.around(xyz[some]), self.cells).any(axis=0)
        return needed


class _Area(NamedTuple):
    source: Source
    grid: Grid | None  # None for a whole file
    cell: int
    classes: Counter[int]  # its points in each, and under -1 those in none


def draw_sample(
    sources: Sequence[Source], most: int, classes: int, read: Callable[[Source], Iterable[Labelled]]
) -> tuple[list[Source], int]:
    """What to keep, and its points. Each split has a share of `most`, by its files' sizes."""
    size = int(np.clip(most // _AREAS, *_AREA_POINTS))
    sizes = {source.name: source.path.stat().st_size for source in sources}
    drawn: dict[str, list[_Area]] = defaultdict(list)
    for split in sorted({source.split for source in sources}):
        members = [source for source in sources if source.split == split]
        wanted = most * sum(sizes[each.name] for each in members) / max(1, sum(sizes.values()))
        areas: list[_Area] = []
        seen: Counter[int] = Counter()
        members.sort(key=lambda each: lot(each.name, "sample"))
        for files, source in enumerate(members, 1):
            for area in _divide(source, read(source), size):
                areas.append(area)
                seen += area.classes
            is_plenty = files >= CHOICE and seen.total() > CHOICE * wanted
            if is_plenty and len(seen.keys() - {-1}) == classes:
                break
        for area in _choose(areas, seen, wanted):
            drawn[area.source.name].append(area)
    points = sum(area.classes.total() for areas in drawn.values() for area in areas)
    return [_as_source(drawn[each.name]) for each in sources if each.name in drawn], points


def _choose(areas: list[_Area], seen: Counter[int], wanted: float) -> list[_Area]:
    """The richest in each class that is lacking, the rarest first, and then any."""
    # Areas with no label come last, since they teach nothing.
    areas = sorted(
        areas,
        key=lambda each: (max(each.classes) < 0, lot(f"{each.source.name}/{each.cell}", "sample")),
    )
    sizes = [area.classes.total() for area in areas]
    chosen: set[int] = set()
    for cover in range(1, _COVER + 1):
        for label in sorted(seen.keys() - {-1}, key=lambda label: (seen[label], label)):
            holders = [at for at, area in enumerate(areas) if area.classes[label]]
            has_room = cover == 1 or sum(sizes[at] for at in chosen) < wanted / 2
            free = [at for at in holders if at not in chosen]
            if free and has_room and len(holders) - len(free) < cover:
                chosen.add(max(free, key=lambda at: areas[at].classes[label]))
    room = wanted - sum(sizes[at] for at in chosen)
    for at, size in enumerate(sizes):
        if at not in chosen and (size <= room or not chosen):
            chosen.add(at)
            room -= size
    return [areas[at] for at in chosen]


def _divide(source: Source, runs: Iterable[Labelled], size: int) -> Iterator[_Area]:
    """Into cells of roughly `size` points. They start small, and merge while they are too many."""
    grid, most_cells = None, 0
    cells: dict[int, Counter[int]] = defaultdict(Counter)
    for xyz, labels in runs:
        if grid is None:
            grid = _fine_grid(xyz)
            most_cells = 2 * (formats.count(source.path) or len(xyz)) // size
        keys, counts = np.unique(grid.cells(xyz) * _CLASSES + labels + 1, return_counts=True)
        for key, count in zip(keys.tolist(), counts.tolist(), strict=True):
            cells[key // _CLASSES][key % _CLASSES - 1] += count
        while len(cells) > max(most_cells, 4):  # The four around the centre never merge.
            grid, cells = replace(grid, side=2 * grid.side), _merged(cells)
    if most_cells < 4:
        yield _Area(source, None, 0, sum(cells.values(), Counter()))
    else:
        yield from (_Area(source, grid, cell, classes) for cell, classes in cells.items())


def _fine_grid(xyz: np.ndarray) -> Grid:
    placed = xyz[np.isfinite(xyz).all(axis=1), :2]
    low, high = np.quantile(placed, [0.05, 0.95], axis=0) if len(placed) else np.zeros((2, 2))
    return Grid(tuple(((low + high) / 2).tolist()), max(float((high - low).max()) / 64, 0.01))


def _merged(cells: dict[int, Counter[int]]) -> dict[int, Counter[int]]:
    """As a grid of twice the side would have counted them."""
    merged: dict[int, Counter[int]] = defaultdict(Counter)
    for cell, classes in cells.items():
        x, y = (step // 2 + _CELLS // 4 for step in divmod(cell, _CELLS))
        merged[x * _CELLS + y].update(classes)
    return merged


def _as_source(areas: list[_Area]) -> Source:
    source, grid = areas[0].source, areas[0].grid
    if grid is None:
        return source
    return Areas(**vars(source), grid=grid, cells=tuple(sorted(area.cell for area in areas)))
