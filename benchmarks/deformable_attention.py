"""Deformable attention against transformers' on a CPU, and against plain torch on a GPU."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor

from benchmarks.timing import CPU, Contest, Peer
from pointflow import ops
from pointflow.ops.deformable_attention import reference
from pointflow.runtime.process import keep_freed_memory

TITLE = "Deformable attention on an 800 x 1066 image (4x with backward)"
TARGET = 8
BACKWARD_TARGET = 4
SHAPES = [(100, 134), (50, 67), (25, 34), (13, 17)]
HEADS, SIZE, POINTS, DECODER_QUERIES = 8, 32, 4, 300
# Pixels by which samples stray from where a new model puts them. More is harder on the cache.
SCATTER = 2
# At a pixel's centre, rounding picks the side from which a location's gradient is taken.
AGREEMENT = 0.999

Attend = Callable[..., Tensor]


def contests() -> Iterator[Contest]:
    keep_freed_memory()  # as in training; page faults would slow every contender
    return on(CPU)


def on(device: torch.device) -> Iterator[Contest]:
    on_cpu = device.type == "cpu"
    if on_cpu:
        rivals = {"transformers": _transformers()}
    else:
        rivals = {"eager": reference.attend, "compiled": torch.compile(reference.attend)}
    for part, backward in product(("decoder", "encoder"), (False, True)):
        values, locations, weights = _inputs(part, device)
        tensors = values if on_cpu else values.bfloat16(), locations, weights
        run = partial(_run, [each.requires_grad_(backward) for each in tensors])
        target = BACKWARD_TARGET if backward and on_cpu else None
        peers = [Peer(name, partial(run, f), {}, _agrees, target) for name, f in rivals.items()]
        passes = "with backward" if backward else "forward"
        name = f"deformable attention, {part}, {passes}; {weights.shape[1]:,} queries"
        yield Contest(name, partial(run, ops.deformable_attention), peers, device)


def _transformers() -> Attend:
    # Imported here, since the GPU benchmark does without it.
    from transformers.models.deformable_detr import modeling_deformable_detr as peer

    attend: Any = peer.MultiScaleDeformableAttention()
    return lambda values, shapes, *rest: attend(values, None, shapes, None, *rest, 64)


def _inputs(part: str, device: torch.device) -> list[Tensor]:
    """Each head looks along its own direction from the query, as a new model's do."""
    torch.manual_seed(0)
    axes = [[(torch.arange(side) + 0.5) / side for side in shape] for shape in SHAPES]
    pixels = torch.cat([torch.cartesian_prod(*each).flip(1) for each in axes])
    queries = pixels if part == "encoder" else torch.rand(DECODER_QUERIES, 2)
    directions = torch.view_as_real(torch.exp(2j * torch.pi * torch.arange(HEADS) / HEADS))
    steps = directions[:, None, None] * torch.arange(1, POINTS + 1)[:, None]
    steps = steps + SCATTER * torch.randn(1, len(queries), HEADS, len(SHAPES), POINTS, 2)
    locations = queries[:, None, None, None] + steps / torch.tensor(SHAPES).flip(1)[:, None]
    weights = torch.rand(steps.shape[:-1]) / (len(SHAPES) * POINTS)
    values = torch.randn(1, len(pixels), HEADS, SIZE)
    return [each.to(device) for each in (values, locations, weights)]


def _run(tensors: list[Tensor], attend: Attend) -> Sequence[Tensor]:
    sums = attend(tensors[0], SHAPES, *tensors[1:])
    gradients = torch.autograd.grad(sums, tensors, sums.detach()) if sums.requires_grad else ()
    return sums.detach(), *gradients


def _agrees(expected: Sequence[Tensor], found: Sequence[Tensor]) -> bool:
    tolerance = 1e-4 if expected[0].dtype == torch.float32 else 2e-2
    return all(
        ((ours - theirs).abs() <= tolerance * ours.abs().max()).float().mean() >= AGREEMENT
        for ours, theirs in zip(expected, found, strict=True)
    )
