"""The training loop."""

import math
import time
from collections.abc import Callable, Mapping
from typing import SupportsFloat

import numpy as np
from torch import nn

from pointflow.data.shards import Shards
from pointflow.errors import InputError
from pointflow.records import Epoch, Run
from pointflow.storage import Location
from pointflow.tasks.task import Tally, Task, Weights
from pointflow.training.checkpoints import Position, restore_checkpoint, save_checkpoint, snapshot
from pointflow.training.events import Notify, Progress
from pointflow.training.optimisers import apply_schedules
from pointflow.training.sampling import Sampler, prefetched
from pointflow.training.scoring import score
from pointflow.training.stepping import Pass, Stepper
from pointflow.training.stopping import STOP, Stopped
from pointflow.training.team import Team

CHECKPOINT_SECONDS = 600  # within an epoch; the end of each is saved too
UNREAD_STEPS = {"cuda": 16}  # reading a loss waits for the device, which then waits for us


class Loop:
    """Trains one seed, from its checkpoint if it has one."""

    def __init__(
        self,
        task: Task,
        model: nn.Module,
        shards: Shards,
        run: Run,
        checkpoint: Location,
        team: Team,
        notify: Notify,
    ) -> None:
        self.task, self.shards, self.team = task, shards, team
        self.checkpoint, self.notify = checkpoint, notify
        self.settings = task.experiment.train
        self.model = model.to(team.device)
        self.stepper = Stepper(task, self.model, team)
        task.adapt(self.model, shards)
        training, self.validation = task.split(shards)
        self.sampler = Sampler(training, self.settings.batch, run.seed)
        self.position = Position(run=run)
        self.best: Weights = {}
        if checkpoint.exists():
            self.position, self.best = restore_checkpoint(checkpoint, model, self.stepper.optimiser)
        if len(set(team.gather(self.position.step))) > 1:
            raise InputError(
                f"The workers found different versions of {checkpoint}, as a network folder's "
                "cache can make them do. Run this again in a minute."
            )
        self.run = self.position.run
        self.run.hardware = team.hardware
        self.saved_at = time.monotonic()

    def fit(self) -> tuple[Run, Weights]:
        with STOP.heeding():
            self._train()
            if self.best:
                self.model.load_state_dict(self.best)
            if len(self.validation):
                self.run.facts |= self.task.calibrate(self._validate(lambda: None))
        return self.run, snapshot(self.model)

    def _train(self) -> None:
        per_epoch = self.sampler.steps_per_epoch
        steps = range(self.position.step, per_epoch * self.task.epochs)
        self.notify(self.run.model_copy(deep=True))
        self.notify(Progress(self.run.seed, steps.start, steps.stop))
        if steps.start and steps.start // per_epoch > len(self.run.history):
            self._end_epoch()  # It was stopped as it validated.
        self.model.train()
        clock, unread = time.perf_counter(), []
        most_unread = UNREAD_STEPS.get(self.team.device.type, 1)
        for step, passes in zip(steps, prefetched(self._passes, steps), strict=True):
            rate = apply_schedules(
                self.model, self.stepper.optimiser, self.settings, step, per_epoch
            )
            unread.append(self.stepper.step(self._within_memory(passes)) | {"lr": rate})
            ends_epoch = (step + 1) % per_epoch == 0
            stops = STOP.asked  # Only the leader is asked, and only it saves: no need to agree.
            saves = stops or time.monotonic() - self.saved_at > CHECKPOINT_SECONDS
            if ends_epoch or saves or step == steps.start or len(unread) == most_unread:
                while unread:
                    self._record(unread.pop(0))
            # The first step compiles kernels, which says nothing about throughput.
            if step != steps.start or len(steps) == 1:
                self.position.epoch_samples += self.sampler.batch
                self.position.epoch_seconds += time.perf_counter() - clock
            self.notify(Progress(self.run.seed, step + 1, steps.stop))
            if ends_epoch:
                self._end_epoch()
            elif saves:
                self._save()
            if stops:
                raise Stopped
            clock = time.perf_counter()

    def _passes(self, step: int) -> list[Pass]:
        """This worker's parts of a step."""
        each, size, rank = self.settings.accumulate, self.team.size, self.team.rank
        if self.task.couples_samples:
            each, size, rank = 1, 1, 0
        parts = np.array_split(self.sampler.step_samples(step), size * each)
        return [
            (
                self.task.batch(self.shards, parts[part], self.sampler.randoms(step, parts[part])),
                self.sampler.torch_seed(step, part),
            )
            for part in range(rank * each, (rank + 1) * each)
        ]

    def _within_memory(self, passes: list[Pass]) -> list[Pass]:
        """Divides them as far as the task needs, and alike on all workers."""
        needs = [self.task.fewest_parts(batch) for batch, _ in passes]
        if None in needs:
            return passes
        samples = self.sampler.batch // (self.team.size * len(passes))
        counts = np.max(np.array(self.team.gather(needs)), axis=0).clip(max=samples)
        return [
            (part, seed + number)
            for (batch, seed), count in zip(passes, counts, strict=True)
            for number, part in enumerate(self.task.divide(batch, count))
        ]

    def _record(self, step: Mapping[str, SupportsFloat]) -> None:
        position, measured = self.position, {name: float(value) for name, value in step.items()}
        if not all(map(math.isfinite, measured.values())):
            # A new one, since the loader's thread is using the sampler.
            samples = Sampler(self.sampler.samples, self.settings.batch, self.run.seed)
            names = self.task.sample_names(self.shards, samples.step_samples(position.step))
            raise InputError(
                f"The loss or its gradient is not finite at step {position.step + 1} of seed "
                f"{self.run.seed}. Lower train.lr, or set train.clip; or look for a fault in "
                f"that step's samples: {', '.join(sorted(set(names)))}."
            )
        position.step += 1
        for name, value in measured.items():
            position.epoch_sums[name] = position.epoch_sums.get(name, 0.0) + value

    def _end_epoch(self) -> None:
        position, run, per_epoch = self.position, self.run, self.sampler.steps_per_epoch
        scores = self.task.metrics(self._validate(self._save)) if len(self.validation) else {}
        epoch = position.step // per_epoch
        metrics = {name: total / per_epoch for name, total in position.epoch_sums.items()}
        if position.epoch_samples:
            metrics["samples_per_s"] = position.epoch_samples / position.epoch_seconds
        run.samples += position.epoch_samples
        run.seconds += position.epoch_seconds
        position.epoch_sums, position.epoch_samples, position.epoch_seconds = {}, 0, 0.0

        metrics |= {f"validation/{name}": value for name, value in scores.items()}
        if not scores or self.settings.keep == "last":
            run.kept_epoch = epoch
        elif position.best_score is None or scores[self.task.headline] >= position.best_score:
            run.kept_epoch, position.best_score = epoch, scores[self.task.headline]
            self.best = snapshot(self.model)

        now = time.time_ns() // 10**6
        run.history.append(
            Epoch(epoch=epoch, step=position.step, timestamp_ms=now, metrics=metrics)
        )
        self._save()
        self.notify(run.model_copy(update={"history": list(run.history)}))

    def _validate(self, on_stop: Callable[[], None]) -> Tally:
        def on_batch(done: int, total: int) -> None:
            if STOP.asked:
                on_stop()
                raise Stopped

        self.team.follow_leader(self.model)
        tally = score(
            self.task, self.model, self.shards, self.validation, self.team, False, on_batch
        )
        self.model.train()
        return tally

    def _save(self) -> None:
        if self.team.leads:
            optimiser = self.stepper.optimiser
            save_checkpoint(self.checkpoint, self.position, self.model, optimiser, self.best)
        self.saved_at = time.monotonic()
