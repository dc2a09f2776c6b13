"""The passes on a CPU. Each thread takes a run of groups, a cache-sized tile of rows at a time."""

from pointflow.ops.fused.cpu.attending import attend, attend_backward
from pointflow.ops.fused.cpu.maximising import project_max, project_max_backward
from pointflow.ops.fused.cpu.projecting import project, project_backward
from pointflow.ops.fused.cpu.summarising import summarise, summarise_backward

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
