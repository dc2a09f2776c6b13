"""Torch's own fused attention, which is also what a GPU runs."""

from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention


def attend(qkv: Tensor, bias: Tensor | None) -> Tensor:
    """(patches, K, 3, heads, d) -> (patches, K, heads, d)."""
    q, k, v = (each.transpose(1, 2) for each in qkv.unbind(2))
    return scaled_dot_product_attention(q, k, v, bias).transpose(1, 2)
