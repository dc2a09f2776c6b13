"""Gathering only moves bits, so one kernel serves all dtypes of a size."""

import torch

BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
