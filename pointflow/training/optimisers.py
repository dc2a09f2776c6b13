"""Optimisers, their parameter groups, and the schedules that drive them."""

import math
from collections import defaultdict
from fnmatch import fnmatchcase

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from pointflow.config.training import ParameterGroup, Schedule, TrainSettings
from pointflow.errors import InputError


def build_optimiser(model: nn.Module, settings: TrainSettings) -> torch.optim.Optimizer:
    """A parameter joins the first group whose pattern matches its name."""
    rules = [*settings.groups, ParameterGroup(match="*")]
    members = defaultdict(list)
    for name, parameter in model.named_parameters():
        first = next(index for index, rule in enumerate(rules) if fnmatchcase(name, rule.match))
        members[first].append(parameter)
    for index, rule in enumerate(settings.groups):
        if index not in members:
            names = ", ".join(f"{name}.*" for name, _ in model.named_children())
            raise InputError(
                f"params.yaml: train.groups.{index}: `{rule.match}` matches no parameter that an "
                f"earlier group has not taken. The model has {names}."
            )
    groups = [
        {
            "params": members[index],
            "peak_lr": settings.lr * rule.lr_scale,
            "weight_decay": settings.weight_decay
            if rule.weight_decay is None
            else rule.weight_decay,
        }
        for index, rule in enumerate(rules)
        if index in members
    ]
    if settings.optimiser == "sgd":
        return torch.optim.SGD(groups, momentum=settings.momentum)
    adam = torch.optim.AdamW if settings.optimiser == "adamw" else torch.optim.Adam
    return adam(groups, betas=(settings.momentum, 0.999), fused=True)


def apply_schedules(
    model: nn.Module,
    optimiser: torch.optim.Optimizer,
    settings: TrainSettings,
    step: int,
    steps_per_epoch: int,
) -> float:
    """Sets this step's rates and BatchNorm momentum, and returns the base rate."""
    position = step, steps_per_epoch, settings.epochs
    scale = multiplier(settings.schedule, *position)
    for group in optimiser.param_groups:
        group["lr"] = group["peak_lr"] * scale
    if norm := settings.norm_momentum:
        momentum = norm.start * multiplier(norm.schedule, *position)
        for module in model.modules():
            if isinstance(module, _BatchNorm):
                module.momentum = momentum
    return settings.lr * scale


def multiplier(schedule: Schedule, step: int, steps_per_epoch: int, epochs: int) -> float:
    steps = steps_per_epoch * epochs
    warmup = int(schedule.warmup * steps)
    if step < warmup:
        return (step + 1) / warmup
    if schedule.name == "cosine":
        fall = (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
        return schedule.floor + (1 - schedule.floor) * fall
    epoch = step / steps_per_epoch
    drops = sum(epoch >= milestone for milestone in schedule.milestones)
    drops += int(epoch // schedule.every) if schedule.every else 0
    return max(schedule.floor, schedule.factor**drops)
