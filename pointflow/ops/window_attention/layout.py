"""What a backend is told of the points."""

from typing import NamedTuple

from torch import Tensor

from pointflow.ops import checks


class Layout(NamedTuple):
    """Windows, and what decides a pair's rows in the tables."""

    members: Tensor
    spans: Tensor
    positions: Tensor
    step: float
    slack: float

    def check(self) -> None:
        """The CPU kernels do not check bounds, so they rely on this."""
        if not self.step > 0:
            raise ValueError(f"step must be positive, not {self.step}.")
        checks.within("windows.members", self.members, 0, len(self.spans) - 1)
        checks.within("windows.spans", self.spans, 0, len(self.members))
