"""The passes on a GPU. tiles.py describes how programs share the work."""

from pointflow.ops.fused.cuda.attending import attend, attend_backward
from pointflow.ops.fused.cuda.projecting import (
    project,
    project_backward,
    project_max,
    project_max_backward,
)
from pointflow.ops.fused.cuda.summarising import summarise, summarise_backward

__all__ = [
    "attend",
    "attend_backward",
    "project",
    "project_backward",
    "project_max",
    "project_max_backward",
    "summarise",
    "summarise_backward",
]
