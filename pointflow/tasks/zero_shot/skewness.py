"""Hubness: how far a few classes attract most of the predictions."""

import torch
from torch import Tensor
from torch.nn.functional import gumbel_softmax, normalize

_LEAST_VARIANCE = 1e-6  # a flat histogram then has a skewness of 0


def cosines(features: Tensor, prototypes: Tensor) -> Tensor:
    """(N, width) and (classes, width) -> (N, classes), in float32 even under autocast."""
    with torch.autocast(features.device.type, enabled=False):
        return normalize(features.float(), dim=1) @ normalize(prototypes.float(), dim=1).T


def skewness(counts: Tensor) -> Tensor:
    """Of a histogram's heights, with the population variance."""
    centred = counts - counts.mean()
    return centred.pow(3).mean() / (centred.square().mean() + _LEAST_VARIANCE).pow(1.5)


def histogram(logits: Tensor, form: str) -> Tensor:
    """(N, classes) -> how many samples each class attracts, with a softmax's gradient."""
    if form == "gumbel":
        return gumbel_softmax(logits, hard=True).sum(dim=0)
    soft = logits.softmax(dim=1).sum(dim=0)
    if form == "soft":
        return soft
    hard = torch.zeros_like(logits).scatter_(1, logits.argmax(dim=1, keepdim=True), 1).sum(dim=0)
    return hard + (soft - soft.detach())
