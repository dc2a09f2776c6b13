"""What a job is, and what its leading worker tells whoever started it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from pointflow.records import Run
from pointflow.training.team import Team


@dataclass(frozen=True)
class Progress:
    seed: int
    done: int
    total: int


# A Run is sent as training starts or resumes, and then only once a checkpoint holds it. So nothing
# that a listener has seen is ever replayed with other values.
Event = Progress | Run
Notify = Callable[[Event], None]

Outcome = TypeVar("Outcome")
Job = Callable[[Team, Notify], Outcome]
