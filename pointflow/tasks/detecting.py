"""What both kinds of detection share: a follow-up keeps what its parent knew of each class."""

from abc import abstractmethod
from numbers import Real

import torch
from torch import Tensor, nn

from pointflow.errors import InputError
from pointflow.records import Facts
from pointflow.tasks.labelling import Labelling
from pointflow.tasks.task import Weights


class Detecting(Labelling):
    """Where a weight's axis grows with the classes, it ends in a block for each class."""

    @abstractmethod
    def model_with_another_class(self) -> nn.Module:
        """Its shapes tell which axes those are."""

    @abstractmethod
    def check_untrained(self, unknown: list[str]) -> None:
        """Refuses a follow-up with no epochs, if its parent's not knowing these would spoil it."""

    def inherit(self, model: nn.Module, weights: Weights, parent: Facts) -> None:
        if parent["classes"] != self.classes:
            places = {name.casefold(): place for place, name in enumerate(parent["classes"])}
            sources = [places.get(name.casefold(), -1) for name in self.classes]
            if not self.experiment.train.epochs:
                self.check_untrained(
                    [name for name in self.classes if name.casefold() not in places]
                )
            fresh, wider = model.state_dict(), self.model_with_another_class().state_dict()
            known = len(parent["classes"])
            weights = weights | {
                key: _by_class(weights[key], fresh[key], wider[key], known, torch.tensor(sources))
                for key in fresh.keys() & weights.keys()
            }
        super().inherit(model, weights, parent | {"classes": self.classes})


def check_score(option: str, value: object) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise InputError(f"`{option}` should be a score from 0 to 1, not {value!r}.")


def _by_class(old: Tensor, fresh: Tensor, wider: Tensor, known: int, sources: Tensor) -> Tensor:
    """`sources` has each class's place among the `known` ones of `old`, or -1 if it is new."""
    for axis, (length, longer) in enumerate(zip(fresh.shape, wider.shape, strict=True)):
        if not (block := longer - length):
            continue
        shared, old_rows, rows = (
            length - block * len(sources),
            old.movedim(axis, 0),
            fresh.movedim(axis, 0).clone(),
        )
        if old_rows.shape != (shared + block * known, *rows.shape[1:]):
            break  # another width, which the caller reports
        rows[:shared] = old_rows[:shared]
        blocks, old_blocks = (each[shared:].unflatten(0, (-1, block)) for each in (rows, old_rows))
        blocks[sources >= 0] = old_blocks[sources[sources >= 0]]
        return rows.movedim(0, axis)
    return old
