"""One optimiser step, which is the same however its samples are spread over workers and passes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from pointflow.tasks.task import Batch, Task, Term
from pointflow.training.optimisers import build_optimiser
from pointflow.training.team import Team

Pass = tuple[Batch, int]  # a part of the step's samples, and a seed for torch's generator


class Stepper:
    def __init__(self, task: Task, model: nn.Module, team: Team) -> None:
        self.task, self.model, self.team = task, model, team
        self.settings = task.experiment.train
        self.replica = team.replicate(model, self.settings.sync_norm)
        self.parameters = list(model.parameters())
        self.optimiser = build_optimiser(model, self.settings)
        self.bfloat16 = self.settings.precision == "bfloat16" or (
            self.settings.precision == "auto"
            and team.device.type == "cuda"
            and torch.cuda.is_bf16_supported(including_emulation=False)
        )

    def step(self, passes: Sequence[Pass]) -> dict[str, Tensor]:
        """Returns the team's loss, its terms and the gradient's norm, without waiting for them."""
        self.optimiser.zero_grad()
        counts = self._count_ahead(passes) if len(passes) > 1 else None
        losses: dict[str, Any] = Counter()
        for number, (batch, seed) in enumerate(passes, start=1):
            with self._syncing(number == len(passes)):
                terms = self._forward(self.replica, batch, seed)
                counts = counts or self._divisors(_counts_of(terms))
                shares = {name: term.total / counts[name] for name, term in terms.items()}
                # DDP averages the workers' gradients, and these shares must add up.
                (torch.stack(list(shares.values())).sum() * self.team.size).backward()
            for name, share in shares.items():
                losses[f"loss/{name}"] += share.detach()

        gradients = [each.grad for each in self.parameters if each.grad is not None]
        norm = nn.utils.get_total_norm(gradients)
        if self.settings.clip:
            nn.utils.clip_grads_with_norm_(self.parameters, self.settings.clip, norm)
        self.optimiser.step()

        totals = self.team.sum(losses)
        return {"loss": torch.stack(list(totals.values())).sum(), **totals, "gradient_norm": norm}

    def _forward(self, model: nn.Module, batch: Batch, seed: int) -> dict[str, Term]:
        # `torch.manual_seed` records a traceback for each kind of device that is not in use.
        torch.default_generator.manual_seed(seed)
        if self.team.device.type == "cuda":
            torch.cuda.manual_seed(seed)
        with torch.autocast(self.team.device.type, torch.bfloat16, enabled=self.bfloat16):
            return self.task.loss(model, batch.to(self.team.device))

    def _syncing(self, last_pass: bool) -> AbstractContextManager[Any]:
        if isinstance(self.replica, DistributedDataParallel) and not last_pass:
            return self.replica.no_sync()
        return nullcontext()

    def _count_ahead(self, passes: Sequence[Pass]) -> dict[str, Tensor]:
        """The first backward pass already needs the counts of the later ones."""
        counts: dict[str, Any] = Counter()
        for batch, seed in passes:
            for name, count in (self.task.counts(batch) or self._rehearse(batch, seed)).items():
                counts[name] += count
        return self._divisors(counts)

    @torch.no_grad()
    def _rehearse(self, batch: Batch, seed: int) -> Mapping[str, Tensor | float]:
        """Counts by running the model, and leaves its running statistics as they were."""
        before = [buffer.clone() for buffer in self.model.buffers()]
        terms = self._forward(self.model, batch, seed)
        for buffer, value in zip(self.model.buffers(), before, strict=True):
            buffer.copy_(value)
        return _counts_of(terms)

    def _divisors(self, counts: Mapping[str, Tensor | float]) -> dict[str, Tensor]:
        # A term with nothing to count has a sum of zero.
        return {name: total.where(total > 0, 1) for name, total in self.team.sum(counts).items()}


def _counts_of(terms: Mapping[str, Term]) -> dict[str, Tensor | float]:
    return {name: term.over for name, term in terms.items()}
