"""Classifies shapes of classes that training never saw (Cheraghian et al., BMVC 2019)."""

from pointflow.tasks.zero_shot.task import Match, ZeroShot

__all__ = ["Match", "ZeroShot"]
