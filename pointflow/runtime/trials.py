"""A seeded call of each kernel, small enough to compare with its reference on a user's machine."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pointflow import ops
from pointflow.ops import dispatch
from pointflow.ops.fused import passes
from pointflow.ops.fused.rows import Rows

# The largest error, as a share of a tensor's largest value.
_TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 2e-2}
# Clouds on either side of every threshold at which a search changes its method.
_SIZES = {"small": [700, 0, 5, 300], "medium": [3000, 40], "large": [20_000, 40]}
_POINTS, _GROUPS, _K, _WIDTH, _OUTPUTS = 300, 200, 12, 40, 10


class Draws:
    """The same inputs on any device."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device, self.dtype, self.random = device, dtype, torch.Generator().manual_seed(0)
        self.leaves: list[Tensor] = []

    def whole(self, low: int, high: int, *shape: int) -> Tensor:
        return torch.randint(low, high, shape, generator=self.random).to(self.device)

    def clouds(self, sizes: list[int]) -> tuple[Tensor, Tensor]:
        """On a grid, so that distances tie."""
        return self.whole(0, 64, sum(sizes), 3) / 64, torch.tensor([0, *sizes]).cumsum(0)

    def boxes(self, sizes: list[int]) -> tuple[Tensor, Tensor]:
        """Off the clouds' grid, so that rounding decides nothing."""
        scale = torch.tensor([1, 1, 1, 0.8, 0.8, 0.8, 6])
        boxes = torch.rand(sum(sizes), 7, generator=self.random) * scale
        return boxes.to(self.device), torch.tensor([0, *sizes]).cumsum(0)

    def leaf(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        """Halves, which multiply exactly: rounding must not move a ReLU or a maximum."""
        self.leaves.append((self.whole(-2, 3, *shape) / 2).to(dtype).requires_grad_())
        return self.leaves[-1]

    def features(self, rows: int = _POINTS, width: int = _WIDTH) -> Tensor:
        return self.leaf(rows, width, dtype=self.dtype)

    def indices(self) -> Tensor:
        return self.whole(-30, _POINTS, _GROUPS, _K).clamp(min=-1)

    def rows(self) -> Rows:
        indices = self.indices()
        position = self.leaf(_GROUPS, _K, 3), self.leaf(3, _WIDTH)
        counts = (indices >= 0).float()
        return Rows(self.features(), counts, indices, self.features(_GROUPS), *position)

    def layer(self, width: int = _WIDTH) -> tuple[Tensor, Tensor]:
        return self.leaf(3, width), self.leaf(_OUTPUTS, width)


class Trial(NamedTuple):
    name: str
    package: str
    call: Callable[[Draws], Sequence[Tensor]]
    dtype: torch.dtype = torch.float32

    def has_kernel(self, device: torch.device) -> bool:
        with dispatch.choosing("auto"):
            return dispatch.has_kernels(f"pointflow.ops.{self.package}", device)

    def check(self, device: torch.device) -> None:
        """Raises if the kernel's outputs or gradients are not the reference's."""
        expected = self._results("reference", torch.device("cpu"))
        for found, exact in zip(self._results("auto", device), expected, strict=True):
            scale = (
                exact.nan_to_num(posinf=0).abs().max().item() if exact.is_floating_point() else 0
            )
            torch.testing.assert_close(found, exact, rtol=0, atol=_TOLERANCES[self.dtype] * scale)

    def _results(self, choice: str, device: torch.device) -> list[Tensor]:
        draws = Draws(device, self.dtype)
        with dispatch.choosing(choice):
            results = list(self.call(draws))
            if draws.leaves:
                pulls = [draws.whole(-2, 3, *each.shape).to(each.dtype) for each in results]
                results += torch.autograd.grad(results, draws.leaves, pulls)
        return [each.detach().cpu() for each in results]


def _search(operator: Any, sizes: list[int], draws: Draws, **options: Any) -> Sequence[Tensor]:
    points, offsets = draws.clouds(sizes)
    queries, query_offsets = draws.clouds([min(size + 1, 1000) for size in sizes])
    found = operator(
        points, queries=queries, offsets=offsets, query_offsets=query_offsets, **options
    )
    return [found] if isinstance(found, Tensor) else found


def _sample(sizes: list[int], draws: Draws) -> list[Tensor]:
    points, offsets = draws.clouds(sizes)
    return [ops.farthest_point_sample(points, 400, offsets)]


def _interpolate(draws: Draws) -> list[Tensor]:
    return [ops.interpolate(draws.features(), draws.indices(), draws.leaf(_GROUPS, _K) + 2)]


def _attend(draws: Draws) -> Sequence[Tensor]:
    values = draws.rows()
    scores = Rows(draws.features(_GROUPS * _K, _OUTPUTS), values.counts)
    return passes.attend(scores, values, *draws.layer(_OUTPUTS))


def _attend_in_windows(draws: Draws) -> list[Tensor]:
    points, offsets = draws.clouds([100, 0, 20])
    sparse = torch.arange(0, len(points), 3, device=draws.device)
    windows = ops.find_windows(points, 0.5, offsets, True, sparse)
    encoding = ops.RelativeEncoding(draws.leaf(3, 3, 32, 2, 16), points, 1 / 16, 1e-4)
    qkv = draws.leaf(len(points), 3, 2, 16, dtype=draws.dtype)
    return [ops.window_attention(qkv, windows, encoding)]


def _sum_at_kernel_points(draws: Draws) -> list[Tensor]:
    points, kernel = draws.clouds([_GROUPS])[0], draws.clouds([15])[0] - 0.5
    indices = draws.whole(-1, _GROUPS, _GROUPS, _K)
    return [ops.kernel_point_sums(draws.features(_GROUPS), points, indices, kernel)]


def _convolve_voxels(draws: Draws) -> list[Tensor]:
    cells = draws.whole(0, 9, _POINTS, 3).unique(dim=0)
    neighbours = ops.voxel_neighbours(cells, 3, torch.tensor([0, 100, len(cells)]))
    weight = draws.leaf(27, _WIDTH, _OUTPUTS)
    return [ops.submanifold_conv(draws.features(len(cells)), weight, neighbours)]


def _attend_in_patches(draws: Draws) -> list[Tensor]:
    return [ops.patch_attention(draws.leaf(2, 100, 3, 2, 16, dtype=draws.dtype))]


def _attend_to_maps(draws: Draws) -> list[Tensor]:
    """Locations reach beyond the maps, but miss the pixels' centres, where the gradient jumps."""
    shapes, layout = [(6, 8), (3, 4)], (2, 30, 3, 2, 4)
    values = draws.leaf(2, 60, 3, _WIDTH, dtype=draws.dtype)
    locations = draws.leaf(*layout, 2) * 0.61 + 0.47
    return [ops.deformable_attention(values, shapes, locations, draws.leaf(*layout))]


def _contain(draws: Draws) -> list[Tensor]:
    (points, offsets), (boxes, box_offsets) = draws.clouds([700, 5, 0]), draws.boxes([20, 0, 3])
    given = points, boxes, _K, offsets, box_offsets
    return [*ops.points_in_boxes(*given), ops.enclosing_boxes(*given)]


def _overlap(draws: Draws) -> list[Tensor]:
    boxes, offsets = draws.boxes([150, 0, 10])
    kept = ops.box_nms(boxes, boxes[:, 0], 0.05, draws.whole(0, 2, len(boxes)), offsets)
    return [kept, ops.box_iou(boxes[:5, None], boxes)]


_SEARCHES: dict[str, Any] = {
    "knn": partial(_search, ops.knn, k=16),
    "ball_query": partial(_search, ops.ball_query, radius=0.1, k=16),
    "fps": _sample,
}
_LAYERS: dict[str, Callable[[Draws], Sequence[Tensor]]] = {
    "group": lambda draws: [ops.group(draws.features(), draws.indices())],
    "interpolate": _interpolate,
    "fused summarise": lambda draws: passes.summarise(draws.rows(), True),
    "fused project": lambda draws: passes.project(draws.rows(), *draws.layer()),
    "fused project_max": lambda draws: passes.project_max(draws.rows(), *draws.layer(), True),
    "fused attend": _attend,
    "window_attention": _attend_in_windows,
    "kernel_points": _sum_at_kernel_points,
    "patch_attention": _attend_in_patches,
    "submanifold": _convolve_voxels,
    "deformable_attention": _attend_to_maps,
}
TRIALS = [
    Trial(f"{name}, {size} clouds", name, partial(search, sizes))
    for name, search in _SEARCHES.items()
    for size, sizes in _SIZES.items()
] + [
    Trial(f"{name}, {str(dtype).removeprefix('torch.')}", name.split()[0], call, dtype)
    for name, call in _LAYERS.items()
    for dtype in _TOLERANCES
]
TRIALS += [Trial("points in boxes", "boxes", _contain), Trial("box IoU and NMS", "boxes", _overlap)]
