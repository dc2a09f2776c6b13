"""A whole training step of each model, against the same network in plain torch.

The plain networks keep pointflow's searches, which are faster than any peer's. So these ratios
are those of the layers alone, and lower than a user of other libraries would see.
"""

import copy
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.utils.flop_counter import FlopCounterMode, sdpa_flop_count

from benchmarks import clouds, plain_serialised, plain_stratified
from benchmarks.gpu import plain_group
from benchmarks.timing import Call, Contest, Peer
from pointflow import ops
from pointflow.config.models import MODELS
from pointflow.data.clouds import Clouds
from pointflow.ops import fused
from pointflow.runtime.process import keep_freed_memory
from pointflow.training.team import default_device

TITLE = "A training step: forward, backward and AdamW"
TARGET = 2
CLASSES = 40

Loss = Callable[[Any, Any], Tensor]  # of a model on a batch


def contests() -> Iterator[Contest]:
    keep_freed_memory()  # for every contender
    shapes, room = clouds.shapes(32), clouds.room(80_000)
    yield _contest("PointNet", "pointnet", shapes)
    yield _contest("PointNet++ SSG", "pointnet2", shapes)
    yield _contest("PointNet++ MSG (held out)", "pointnet2", clouds.shapes(8), grouping="msg")
    yield _contest("Point Transformer", "point_transformer", shapes)
    # BatchNorm cannot train on one cloud's single row, so this head has no hidden layer.
    yield _contest("Point Transformer", "point_transformer", room, head=[])
    for size in (40_000, 80_000):
        model, packed, crop = _segmenter("stratified_transformer", size)
        title = f"Stratified Transformer; {crop}"
        yield against_plain(title, model, packed, _labelling, attends=True)
    for size in (20_000, 80_000):
        model, packed, crop = _segmenter("point_transformer_v3", size)
        contest = against_plain(f"Point Transformer V3; {crop}", model, packed, _labelling)
        yield replace(contest, flops=partial(_flops, model, packed))


def _contest(title: str, name: str, batch: clouds.Batch, **options: Any) -> Contest:
    torch.manual_seed(0)
    device = default_device()
    model = MODELS[name]["classification"].load()(CLASSES, **options).to(device)
    packed = Clouds.pack([{"xyz": cloud} for cloud in batch.clouds]).to(device)
    return against_plain(
        f"{title}; {batch}", model, packed, _labelling, name == "point_transformer"
    )


def _segmenter(name: str, size: int) -> tuple[nn.Module, Clouds, clouds.Batch]:
    """At its default size. Positions stand in for all six inputs."""
    torch.manual_seed(0)
    device, (crop, voxel) = default_device(), clouds.crop(size)
    model = MODELS[name]["segmentation"].load()(CLASSES, features=6, voxel=voxel).to(device)
    packed = Clouds.pack([{"xyz": cloud} for cloud in crop.clouds], ["xyz", "xyz"]).to(device)
    return model, packed, crop


def _flops(model: nn.Module, batch: Clouds) -> int:
    """Of a step: the backward pass has two products for each forward one, recomputation aside."""
    on_a_cpu = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    formulas = {on_a_cpu: lambda q, k, v, *_, **__: sdpa_flop_count(q, k, v)}
    with (
        torch.no_grad(),
        _plain(),
        FlopCounterMode(display=False, custom_mapping=formulas) as count,
    ):
        model(batch)
    return 3 * count.get_total_flops()


def against_plain(
    name: str, model: nn.Module, batch: Any, loss: Loss, attends: bool = False
) -> Contest:
    step = partial(_step, model, batch, loss)
    peers = [Peer("eager", step(_plain), {}, _agrees)]
    if attends:
        peers[0].target = 4
        peers.append(Peer("compiled", step(_plain, compiled=True), {}, _agrees))
    return Contest(name, step(nullcontext), peers, batch.xyz.device)


def _labelling(model: nn.Module, batch: Clouds) -> Tensor:
    output = model(batch)
    logits, penalty = output if isinstance(output, tuple) else (output, torch.zeros(()))
    labels = torch.arange(len(logits), device=logits.device) % CLASSES
    return cross_entropy(logits, labels) + penalty.mean()


def _step(
    original: nn.Module, batch: Any, loss_of: Loss, layers: Any, compiled: bool = False
) -> Call:
    """Returns the loss. The rate is zero, so that it is the same for every step and contender."""
    model = copy.deepcopy(original)
    optimiser = torch.optim.AdamW(model.parameters(), lr=0, fused=True)
    network = torch.compile(model, dynamic=False) if compiled else model

    def step() -> Tensor:
        with layers(), torch.autocast("cuda", torch.bfloat16, enabled=batch.xyz.is_cuda):
            loss = loss_of(network, batch)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.detach()

    return step


def _plain() -> AbstractContextManager[Any]:
    stack = ExitStack()
    stack.enter_context(patch.object(fused, "suits", _never))
    stack.enter_context(patch.object(ops, "group", plain_group))
    plain_stratified.install(stack)
    plain_serialised.install(stack)
    # Each stage has its own shapes, and beyond this limit the compiler would fall back to eager.
    stack.enter_context(torch._dynamo.config.patch(recompile_limit=64))
    return stack


def _never(*_: Any) -> bool:
    return False


def _agrees(expected: Tensor, found: Tensor) -> bool:
    """Torch's own BatchNorm is the less exact: on PointNet++ its loss is 3e-4 off float64's."""
    return torch.allclose(expected, found, rtol=5e-2 if expected.is_cuda else 2e-3)
