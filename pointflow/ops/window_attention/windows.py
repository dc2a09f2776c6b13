"""Sorts points into cubic windows. Sorting is all it takes, so plain torch serves every device."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from pointflow.ops import checks, dispatch
from pointflow.ops.cuda.host import upload

# The spans of a point: its small window; the sparse keys in its large window; and, only if it is
# one of those keys, the whole large window.
DENSE, SPARSE, SERVED = range(3)


class Windows(NamedTuple):
    """Who attends to whom, in memory that is linear in the points."""

    # (2 N + S,) the points by small window, the sparse keys by large one, the points by large one.
    # Without sparse keys, only the first N.
    members: Tensor
    spans: Tensor  # (N, 3, 2) starts and stops in `members`. A dense start names its window.
    places: Tensor  # (N, 3) where each point lies in its small window, from 0 to 1


def find_windows(
    points: Tensor,
    size: float,
    offsets: Tensor | None = None,
    shifted: bool = False,
    sparse: Tensor | None = None,
) -> Windows:
    """Lays two grids over each cloud, from its minimum corner: one of `size`, one of twice that.

    A point's keys are all points in its small window, and the `sparse` ones in its large window.

    Args:
        points: (N, 3) float32.
        size: the side of a small window.
        offsets: (B + 1,) bounds of the clouds in `points`. None means one cloud.
        shifted: whether each grid moves by half of its own side.
        sparse: (S,) int64 rows of `points`, each at most once.
    """
    checks.layout(points, offsets, checks.POINTS)
    if sparse is not None:
        checks.tensor("sparse", sparse, "S")
        checks.same_device(points=points, sparse=sparse)
        if sparse.dtype != torch.int64:
            raise ValueError(f"sparse must be int64, not {sparse.dtype}.")
    return Windows(*_operator(points, checks.number("size", size), offsets, shifted, sparse))


def _run(
    points: Tensor, size: float, offsets: Tensor | None, shifted: bool, sparse: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    if not 0 < size < math.inf:
        raise ValueError(f"size must be positive and finite, not {size}.")
    bounds, count = checks.clouds(points, offsets, checks.POINTS), len(points)
    rows = torch.arange(count, device=points.device)
    cloud = torch.searchsorted(upload(bounds[1:], points.device), rows, right=True)
    points, each_axis = points.detach().contiguous(), cloud[:, None].expand(-1, 3)
    corners = points.new_full((len(bounds), 3), math.inf)
    corners.scatter_reduce_(0, each_axis, points, "amin")
    # Not a division, which a GPU would round differently.
    scaled, shift = (points - corners[cloud]) * (1 / size), 0.5 * shifted

    spans = rows.new_zeros((count, 3, 2))
    members, window = _sorted(cloud, (scaled + shift).floor())
    spans[:, DENSE] = _runs(window, count)[window]
    if sparse is not None:
        checks.within("sparse", sparse, 0, count - 1)
        by_large, window = _sorted(cloud, (scaled * 0.5 + shift).floor())
        key_window, ranks = window[sparse].sort(stable=True)
        spans[:, SPARSE] = _runs(key_window, count)[window] + count
        spans[sparse, SERVED] = _runs(window, count)[window[sparse]] + count + len(sparse)
        members = torch.cat([members, sparse[ranks], by_large])
    return members, spans, (scaled + shift).frac()


def _sorted(cloud: Tensor, cells: Tensor) -> tuple[Tensor, Tensor]:
    """The points in order of cloud and cell, and the rank of each point's cell in that order."""
    # The bits of floats sort as they do, and no cloud is too wide for them.
    x, y, z = cells.view(torch.int32).long().unbind(1)
    major, minor = (cloud << 32) | x, (y << 32) | z
    order = minor.argsort(stable=True)
    major, ranks = major[order].sort(stable=True)
    order = order[ranks]
    minor = minor[order]
    opens = (major.diff(prepend=major[:1]) | minor.diff(prepend=minor[:1])) != 0
    return order, torch.empty_like(order).scatter_(0, order, opens.cumsum(0))


def _runs(window: Tensor, windows: int) -> Tensor:
    """(windows, 2): where each window starts and stops, once `window` is sorted."""
    sizes = window.new_zeros(windows).scatter_add_(0, window, torch.ones_like(window))
    stops = sizes.cumsum(0)
    return torch.stack([stops - sizes, stops], dim=1)


def _fake(
    points: Tensor, size: float, offsets: Tensor | None, shifted: bool, sparse: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    count = points.shape[0]
    members = count if sparse is None else 2 * count + sparse.shape[0]
    return (
        points.new_empty(members, dtype=torch.int64),
        points.new_empty((count, 3, 2), dtype=torch.int64),
        points.new_empty((count, 3)),
    )


_operator = dispatch.register_search(
    "find_windows(Tensor points, float size, Tensor? offsets, bool shifted, Tensor? sparse)"
    " -> (Tensor, Tensor, Tensor)",
    _run,
    _fake,
)
