"""Times a network as it is tested, without its compilation."""

import time
from collections.abc import Callable
from typing import Any

import torch


class Stopwatch:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.seconds = self._longest = 0.0

    def time(self, call: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Adds the call's time to `seconds`, and returns its result."""
        result, seconds = self._run(call, arguments, options)
        # A kernel compiles when it first meets a type or a size, so an outlier is timed again.
        if seconds > 2 * self._longest:
            with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
                _, seconds = self._run(call, arguments, options)
        self._longest = max(self._longest, seconds)
        self.seconds += seconds
        return result

    def _run(self, call: Callable[..., Any], arguments: Any, options: Any) -> tuple[Any, float]:
        start = self._now()
        return call(*arguments, **options), self._now() - start

    def _now(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return time.perf_counter()
