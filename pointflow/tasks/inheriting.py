"""Fits a parent's weights to a model with other classes or other input features.

No model is known by name. Built again with one more class, or one more feature, its shapes show
which axes of which weights depend on them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from pointflow.errors import InputError
from pointflow.models.layers import JoiningMLP
from pointflow.tasks.task import Weights


@dataclass(frozen=True)
class Change:
    """Of the classes, or of the features."""

    sources: Tensor  # each one's place among the parent's, or -1 if it is new
    known: int  # how many the parent had
    wider: nn.Module  # the new model, with one more
    is_input: bool

    @classmethod
    def between(
        cls, old: Sequence[str], new: Sequence[str], wider: Callable[[], nn.Module], is_input: bool
    ) -> list[Self]:
        if list(old) == list(new):
            return []
        places = {name.casefold(): place for place, name in enumerate(old)}
        places |= {name: place for place, name in enumerate(old)}
        sources = [places.get(name, places.get(name.casefold(), -1)) for name in new]
        return [cls(torch.tensor(sources, dtype=torch.int64), len(old), wider(), is_input)]

    def along(self, key: str, axis: int, length: int, old_length: int) -> Tensor | None:
        """Where each place on an axis lay in the parent's weight, if this change moves them."""
        count, sources = len(self.sources), self.sources
        growth = self.wider.state_dict()[key].shape[axis] - length
        if not growth:
            return None
        if (length, growth, old_length) == (count**2, 2 * count + 1, self.known**2):  # a T-Net's
            pairs = sources[:, None] * self.known + sources
            return pairs.where(torch.minimum(sources[:, None], sources) >= 0, -1).flatten()
        shared = length - growth * count
        if shared < 0 or old_length != shared + growth * self.known:
            return None
        blocks = sources[:, None] * growth + torch.arange(growth)
        is_known = (sources >= 0).repeat_interleave(growth)
        # Each has a block at the axis's end, except where a skip connection puts them first.
        if isinstance(self.wider.get_submodule(".".join(key.split(".")[:-2])), JoiningMLP):
            rest = growth * self.known + torch.arange(shared)
            return torch.cat([blocks.flatten().where(is_known, -1), rest])
        return torch.cat([torch.arange(shared), (shared + blocks.flatten()).where(is_known, -1)])


def carry_over(weights: Weights, model: nn.Module, changes: Sequence[Change]) -> Weights:
    """A new class keeps `model`'s fresh weights. A new feature's are zero, to change nothing."""
    fresh, carried = model.state_dict(), dict(weights)
    for key in fresh.keys() & weights.keys() if changes else ():
        own, weight, new = fresh[key], weights[key], torch.tensor(False)
        for change in changes if own.ndim == weight.ndim else ():
            for axis, lengths in enumerate(zip(own.shape, weights[key].shape, strict=True)):
                if (sources := change.along(key, axis, *lengths)) is None:
                    continue
                # The place -1 finds the zeros at the end.
                padded = nn.functional.pad(weight, [0, 0] * (own.ndim - axis - 1) + [0, 1])
                weight = padded.index_select(axis, sources % padded.shape[axis])
                # Nothing but zeros would leave a layer with no gradient to start from.
                if not (change.is_input and own.ndim > 1 and (sources >= 0).any()):
                    new = new | (sources < 0).view(-1, *[1] * (own.ndim - axis - 1))
        carried[key] = torch.where(new, own, weight) if weight.shape == own.shape else weight
    return carried


def load_fitting(model: nn.Module, weights: Weights, parent: str | None) -> None:
    own = model.state_dict()
    for key in sorted(own.keys() | weights.keys()):
        if key not in own or key not in weights or own[key].shape != weights[key].shape:
            raise InputError(
                f"The weights of {parent} do not fit this model, at {key}. "
                "A follow-up needs its parent's widths and depths. If it has them, "
                "give it the parent's inputs too."
            )
    model.load_state_dict(weights)
