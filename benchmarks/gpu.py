"""Each Triton operator against plain torch on the same GPU, eager and compiled."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchmarks import boxes, clouds, deformable_attention, plain_serialised
from benchmarks.timing import Contest, Peer
from pointflow import ops
from pointflow.training.team import default_device

TITLE = "Operators on a GPU"
TARGET = 2
K, WIDTH = 16, 64
QUERIES_AT_ONCE = 8192  # bounds the distance matrix
# `cdist` rounds differently, and one different sample changes a few later ones.
AGREEMENT = 0.98


def contests() -> Iterator[Contest]:
    if default_device().type != "cuda":
        print("\nSkipped: there is no GPU.")
        return
    for batch in (clouds.shapes(32), clouds.room(80_000)):
        yield from operators(batch, default_device())
    for width in (32, 256):
        yield convolution(*clouds.crop(80_000), width, default_device())
    yield from deformable_attention.on(default_device())
    yield from boxes.on(default_device())


def operators(batch: clouds.Batch, device: torch.device) -> Iterator[Contest]:
    points, offsets = batch.points.to(device), batch.offsets
    dense, starts = points.unflatten(0, (len(batch.clouds), -1)), offsets[:-1].to(device)
    indices, distances = ops.knn(points, K, offsets=offsets)
    radius, count = distances[:, -1].median().item(), dense.shape[1] // 4
    features = torch.randn(len(points), WIDTH, device=device, requires_grad=True)
    nearest = indices[:, 1:4].contiguous(), distances[:, 1:4].contiguous()

    def contest(name: str, ours: Any, plain: Any, inner: Any, agrees: Any) -> Contest:
        """`plain` takes its `inner` step as an argument, so that only that step is compiled."""
        forms = {"eager": inner, "compiled": torch.compile(inner)}
        peers = [Peer(form, partial(plain, step), {}, agrees) for form, step in forms.items()]
        return Contest(f"{name}; {batch}", ours, peers, device)

    def search(inner: Any) -> Tensor:
        found = torch.cat([inner(part, dense) for part in dense.split(QUERIES_AT_ONCE, dim=1)], 1)
        return (found + starts[:, None, None]).where(found < dense.shape[1], -1).flatten(0, 1)

    def sample(inner: Any) -> Tensor:
        gaps, picks = torch.full_like(dense[..., 0], torch.inf), [torch.zeros_like(starts)]
        for _ in range(count - 1):
            gaps, farthest = inner(dense, gaps, picks[-1])
            picks.append(farthest)
        return (torch.stack(picks, dim=1) + starts[:, None]).flatten()

    def gradient(layer: Callable[..., Tensor], *arguments: Tensor) -> Tensor:
        output = layer(features, *arguments)
        return torch.autograd.grad(output, features, output.detach())[0]

    knn = partial(ops.knn, points, K, offsets=offsets)
    ball = partial(ops.ball_query, points, points, radius, K, offsets, offsets)
    fps = partial(ops.farthest_point_sample, points, count, offsets)
    yield contest("kNN", lambda: knn()[0], search, _nearest, _same_rows)
    yield contest("ball query", ball, search, partial(_first_within, radius), _same_rows)
    yield contest("FPS", fps, sample, _farthest, _same_picks)
    for name, ours, plain, arguments in [
        ("group", ops.group, plain_group, [indices]),
        ("interpolate", ops.interpolate, _interpolate, nearest),
    ]:
        yield contest(
            f"{name}, with backward",
            partial(gradient, ours, *arguments),
            lambda layer, arguments=arguments: gradient(layer, *arguments),
            plain,
            partial(torch.allclose, rtol=1e-3, atol=1e-3),
        )


def convolution(batch: clouds.Batch, voxel: float, width: int, device: torch.device) -> Contest:
    cells = (batch.points / voxel).long().unique(dim=0).to(device)
    shapes = (len(cells), width), (27, width, width)
    leaves = [torch.randn(each, device=device, requires_grad=True) for each in shapes]

    def gradient(convolve: Callable[..., Tensor], neighbours: Any) -> Tensor:
        with torch.autocast(device.type, torch.bfloat16):
            sums = convolve(*leaves, neighbours)
        return torch.autograd.grad(sums, leaves, sums.detach())[0]

    def agrees(expected: Tensor, found: Tensor) -> bool:
        return bool((found - expected).norm() < 0.02 * expected.norm())

    pairs, plain = plain_serialised.list_pairs(cells, 3, None), plain_serialised.convolve
    forms: dict[str, Any] = {"eager": plain, "compiled": torch.compile(plain)}
    peers = [Peer(form, partial(gradient, step, pairs), {}, agrees) for form, step in forms.items()]
    ours = partial(gradient, ops.submanifold_conv, ops.voxel_neighbours(cells))
    return Contest(
        f"submanifold convolution of {width}, with backward; {batch}", ours, peers, device
    )


def _nearest(queries: Tensor, points: Tensor) -> Tensor:
    return torch.cdist(queries, points).topk(K, largest=False).indices


def _first_within(radius: float, queries: Tensor, points: Tensor) -> Tensor:
    order = torch.arange(points.shape[1], dtype=torch.int32, device=points.device)
    inside = order.where(torch.cdist(queries, points) < radius, points.shape[1])
    return inside.topk(K, largest=False).values


def _farthest(points: Tensor, gaps: Tensor, last: Tensor) -> tuple[Tensor, Tensor]:
    steps = points - points.take_along_dim(last[:, None, None], dim=1)
    gaps = gaps.minimum(steps.square().sum(dim=2))
    return gaps, gaps.argmax(dim=1)


def plain_group(values: Tensor, indices: Tensor) -> Tensor:
    """The backward pass of `index_select` is faster than that of `values[indices]`."""
    return values.index_select(0, indices.flatten()).unflatten(0, indices.shape)


def _interpolate(values: Tensor, indices: Tensor, distances: Tensor) -> Tensor:
    weights = 1 / (distances + 1e-8)
    return (plain_group(values, indices) * (weights / weights.sum(1, keepdim=True))[..., None]).sum(
        1
    )


def _same_rows(expected: Tensor, found: Tensor) -> bool:
    return (expected[:, :, None] == found[:, None]).any(dim=2).float().mean().item() >= AGREEMENT


def _same_picks(expected: Tensor, found: Tensor) -> bool:
    return torch.isin(expected, found).float().mean().item() >= AGREEMENT
