"""Which samples each step sees: a function of the seed and the step, and of nothing else."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

Item = TypeVar("Item")
Made = TypeVar("Made")
_ORDER, _SAMPLE, _PASS = range(3)  # keep the streams of one seed apart


class Sampler:
    """An epoch's last step is filled up from its first, so no step is short of samples."""

    def __init__(self, samples: np.ndarray, batch: int, seed: int) -> None:
        self.samples, self.seed = samples, seed
        self.batch = min(batch, len(samples)) or 1
        self.steps_per_epoch = -(-len(samples) // self.batch)
        self._epoch, self._order = -1, np.empty(0)

    def step_samples(self, step: int) -> np.ndarray:
        epoch, within = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            order = np.random.default_rng([self.seed, _ORDER, epoch]).permutation(self.samples)
            self._epoch, self._order = epoch, np.resize(order, (self.steps_per_epoch, self.batch))
        return self._order[within]

    def randoms(self, step: int, samples: np.ndarray) -> list[np.random.Generator]:
        epoch = step // self.steps_per_epoch
        return [np.random.default_rng([self.seed, _SAMPLE, epoch, each]) for each in samples]

    def torch_seed(self, step: int, part: int) -> int:
        """For layers that draw from torch's own generator, so that they resume exactly too."""
        return int(np.random.SeedSequence([self.seed, _PASS, step, part]).generate_state(1)[0])


def prefetched(make: Callable[[Item], Made], items: Iterable[Item]) -> Iterator[Made]:
    """`map(make, items)`, with a thread working one item ahead."""
    with ThreadPoolExecutor(1) as thread:
        ready = None
        for item in items:
            ahead = thread.submit(make, item)
            if ready:
                yield ready.result()
            ready = ahead
        if ready:
            yield ready.result()
