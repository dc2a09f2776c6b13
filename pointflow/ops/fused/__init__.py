"""Whole layers that never write out a (points, neighbours, channels) tensor they can do without.

Each takes the plain layer's own modules, and computes the same outputs, gradients and running
statistics. They are built from the four passes that reference.py defines.
"""

from pointflow.ops.fused.attention import vector_attention
from pointflow.ops.fused.norms import suits
from pointflow.ops.fused.pooling import max_mlp, max_rows

__all__ = ["max_mlp", "max_rows", "suits", "vector_attention"]
