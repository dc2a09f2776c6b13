"""Cuts a scan of any size into blocks that fit in memory, each with a margin of its neighbours."""

import tempfile
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pointflow.data.scans.spacing import is_placed, placed_rows
from pointflow.errors import InputError

if TYPE_CHECKING:
    from pointflow.data.formats import Cloud

BLOCK_POINTS = 2**22
MOST_POINTS = 2**32 - 1
GROUND_MARGIN = 50.0  # Metres around a block, to find the ground under a large roof at its edge.

_SAMPLED = 4096  # points of a full block, from which the cuts are chosen
_SIDE_SHARE = 0.25  # The most that each side's margin adds to a full block.


@dataclass(frozen=True)
class Block:
    cloud: "Cloud"  # its own points in the file's order, and then its margin's
    own: int
    index: np.ndarray  # each point's row in the file
    sample: "Cloud"  # of the scan's finite points, to judge what no block can, as colours' range
    is_part: bool = True

    @classmethod
    def whole(cls, cloud: "Cloud") -> "Block":
        sample, size = cloud, len(cloud.xyz)
        if not isinstance(rows := placed_rows(cloud.xyz), slice):
            attributes = {name: values[rows] for name, values in cloud.attributes.items()}
            sample = replace(cloud, xyz=cloud.xyz[rows], attributes=attributes, triangles=None)
        return cls(cloud, size, np.arange(size, dtype=np.uint32), sample, is_part=False)


def blocks(
    runs: Iterable["Cloud"], scratch: Path, margin: float, most_points: int = BLOCK_POINTS
) -> Generator[Block, None, None]:
    """A scan that fits in one block comes back as it is, and so does a mesh.

    A larger one waits in a temporary folder within `scratch`. Its points that are not finite
    belong to the first block, and to no margin. Where points are dense, margins narrow.
    """
    runs, held = iter(runs), []
    for run in runs:
        held.append(run)
        if sum(len(each.xyz) for each in held) > most_points and run.triangles is None:
            break
    else:
        yield Block.whole(held[0] if len(held) == 1 else _joined(held))
        return

    like = replace(held[0], xyz=np.empty((0, 3)), attributes={})
    runs = chain((held.pop(0) for _ in range(len(held))), runs)
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder, stride = Path(name), max(1, most_points // _SAMPLED)
        spilled, sample = _spill(runs, folder, stride)
        root = _divide(_EVERYWHERE, _places(sample), margin, most_points / stride, folder / "block")
        for path in spilled:
            records = np.load(path)
            root.deal(records, _places(records), np.arange(len(records)))
            path.unlink()
        for region in root.leaves():
            if (loaded := region.load(sample.dtype)) is not None:
                records, own = loaded
                yield Block(_cloud(records, like), own, records["index"], _cloud(sample, like))


Box = np.ndarray  # (2, 2): the low corner, which is inside, and the high one, which is not
_EVERYWHERE = np.array([[-np.inf, -np.inf], [np.inf, np.inf]])


@dataclass(frozen=True)
class _Region:
    box: Box
    surroundings: Box
    path: Path
    halves: tuple["_Region", ...] = ()

    def deal(self, records: np.ndarray, places: np.ndarray, rows: np.ndarray) -> None:
        """Adds those of `rows` that are in or near it to its blocks' files."""
        near = _inside(places, self.surroundings)
        places, rows = places[:, near], rows[near]
        for half in self.halves if len(rows) else ():
            half.deal(records, places, rows)
        if len(rows) and not self.halves:
            own = _inside(places, self.box)
            for suffix, chosen in ((".own", own), (".margin", ~own)):
                with self.path.with_suffix(suffix).open("ab") as file:
                    file.write(records.take(rows[chosen]).data)

    def leaves(self) -> Iterator["_Region"]:
        for half in self.halves:
            yield from half.leaves()
        if not self.halves:
            yield self

    def load(self, dtype: np.dtype) -> tuple[np.ndarray, int] | None:
        paths = [self.path.with_suffix(suffix) for suffix in (".own", ".margin")]
        if not paths[0].exists():
            return None
        own, margin = (np.fromfile(path, dtype) for path in paths)
        for path in paths:
            path.unlink()
        return (np.concatenate([own, margin]), len(own)) if len(own) else None


def _divide(box: Box, places: np.ndarray, margin: float, most: float, path: Path) -> _Region:
    """`places` is a sample, of which a block may own `most`."""
    around = box + np.array([[-margin], [margin]])
    places = places[:, _inside(places, around)]
    own = places[:, _inside(places, box)]
    parts = int(np.ceil(own.shape[1] / most))
    if parts > 1:
        # Not by the full extent, which one stray point would decide.
        axis = int(np.diff(np.quantile(own, [0.1, 0.9], axis=1), axis=0).argmax())
        cut = np.quantile(own[axis], parts // 2 / parts, method="higher")
        cut = max(cut, np.nextafter(own[axis].min(), np.inf))
        if cut <= own[axis].max():  # Coinciding points cannot be parted.
            low, high = box.copy(), box.copy()
            low[1, axis] = high[0, axis] = cut
            halves = tuple(
                _divide(half, places, margin, most, path.with_name(f"{path.name}{number}"))
                for number, half in enumerate((low, high))
            )
            return _Region(box, around, path, halves)
    allowed = int(_SIDE_SHARE * most)
    for axis, along in enumerate(places):
        below, above = np.sort(along[along < box[0, axis]]), np.sort(along[along >= box[1, axis]])
        if len(below) > allowed:
            around[0, axis] = np.nextafter(below[-allowed - 1], np.inf)
        if len(above) > allowed:
            around[1, axis] = above[allowed]
    return _Region(box, around, path)


def _inside(places: np.ndarray, box: Box) -> np.ndarray:
    (x, y), ((left, bottom), (right, top)) = places, box
    return (x >= left) & (x < right) & (y >= bottom) & (y < top)


def _places(records: np.ndarray) -> np.ndarray:
    """(2, N), with -inf for both coordinates of a point that has no place."""
    places = np.ascontiguousarray(records["xyz"][:, :2].T)
    places[:, ~is_placed(records["xyz"])] = -np.inf
    return places


def _spill(runs: Iterable["Cloud"], folder: Path, stride: int) -> tuple[list[Path], np.ndarray]:
    """Files of records, and a sample of one finite point in `stride`."""
    paths: list[Path] = []
    samples, start, random = [], 0, np.random.default_rng(0)
    for run in runs:
        if start + len(run.xyz) > MOST_POINTS:
            raise InputError(f"A scan may have {MOST_POINTS:,} points. Split it into several.")
        for first in range(0, len(run.xyz), BLOCK_POINTS):
            records = _records(run, slice(first, first + BLOCK_POINTS), start)
            paths.append(folder / f"{len(paths)}.npy")
            with paths[-1].open("wb") as file:
                np.save(file, records)
            drawn = records[random.integers(stride, size=len(records)) == 0]
            samples.append(drawn[is_placed(drawn["xyz"])])
            start += len(records)
    return paths, np.concatenate(samples)


def _records(run: "Cloud", rows: slice, start: int) -> np.ndarray:
    xyz = run.xyz[rows]
    # The space keeps an attribute's name from being one of the first two.
    columns = {"xyz": xyz, "index": np.arange(start, start + len(xyz), dtype=np.uint32)}
    columns |= {f" {name}": values[rows] for name, values in run.attributes.items()}
    fields = [(name, values.dtype, values.shape[1:]) for name, values in columns.items()]
    records = np.empty(len(xyz), fields)
    for name, values in columns.items():
        records[name] = values
    return records


def _cloud(records: np.ndarray, like: "Cloud") -> "Cloud":
    names = (records.dtype.names or ())[2:]
    return replace(like, xyz=records["xyz"], attributes={name[1:]: records[name] for name in names})


def _joined(runs: list["Cloud"]) -> "Cloud":
    names = runs[0].attributes
    attributes = {name: np.concatenate([run.attributes[name] for run in runs]) for name in names}
    return replace(runs[0], xyz=np.concatenate([run.xyz for run in runs]), attributes=attributes)
