"""Ball query on a CPU: a plain scan of small clouds, and a tree search of large ones."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from pointflow.ops.cpu import threads
from pointflow.ops.cpu.compiler import kernel
from pointflow.ops.cpu.lanes import WIDTH, bits, first
from pointflow.ops.cpu.search import JOB, search
from pointflow.ops.cpu.tree import as_array


def ball_query(
    points: Tensor,
    queries: Tensor,
    offsets: list[int],
    query_offsets: list[int],
    k: int,
    limit: float,
) -> Tensor:
    """The first k points whose squared distance is below `limit`."""
    return search(points, queries, offsets, query_offsets, k, limit, nearest=False)[0]
