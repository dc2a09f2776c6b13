"""Window attention over a list of all P (query, key) pairs. Autograd gives its gradient."""

import torch
from torch import Tensor

from pointflow.ops.window_attention.layout import Layout
from pointflow.ops.window_attention.windows import DENSE, SERVED


def attend(qkv: Tensor, tables: Tensor, layout: Layout) -> Tensor:
    """(N, 3, heads, d) -> (N, heads, d)."""
    wide = torch.promote_types(qkv.dtype, torch.float32)
    with torch.autocast(qkv.device.type, enabled=False):
        pairs = list_pairs(layout, tables.shape[2])
        return attend_pairs(qkv.to(wide), tables.to(wide), *pairs).to(qkv.dtype)


def list_pairs(layout: Layout, length: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each pair's query and key (P,), and its rows (3, P) in the axes' tables laid end to end."""
    starts, stops = layout.spans[:, :SERVED].flatten(0, 1).unbind(1)
    sizes, window = stops - starts, layout.spans[:, DENSE, 0]
    span = torch.repeat_interleave(sizes)
    slot = torch.arange(len(span), device=span.device) + (stops - sizes.cumsum(0))[span]
    query, key = span // 2, layout.members[slot]
    # A sparse key in the query's own window is among its dense keys already.
    kept = (span % 2 == DENSE) | (window[query] != window[key])
    query, key = query[kept], key[kept]
    offset = layout.positions[query] - layout.positions[key]
    rows = ((offset - layout.slack) * (1 / layout.step)).floor() + length // 2
    rows = rows.clamp(0, length - 1).long() + length * torch.arange(3, device=span.device)
    return query, key, rows.T.contiguous()


def attend_pairs(qkv: Tensor, tables: Tensor, query: Tensor, key: Tensor, rows: Tensor) -> Tensor:
    """Multiplies by the tables once a point, since a pair then needs a number and not a vector."""
    count, _, heads, size = qkv.shape
    q, k, v = qkv[:, 0] * size**-0.5, qkv[:, 1], qkv[:, 2]
    for_queries, for_keys, for_values = tables.flatten(1, 2)
    height = len(for_values)
    of_query, of_key = ((point * height + rows).flatten() for point in (query, key))

    logits = (q.index_select(0, query) * k.index_select(0, key)).sum(dim=2)
    for vectors, table, entries in ((q, for_queries, of_query), (k, for_keys, of_key)):
        products = torch.einsum("nhd,rhd->nrh", vectors, table).flatten(0, 1)
        logits = logits + products.index_select(0, entries).view(3, -1, heads).sum(dim=0)

    top = logits.new_full((count, heads), -torch.inf)
    top.scatter_reduce_(0, query[:, None].expand_as(logits), logits.detach(), "amax")
    weights = (logits - top.index_select(0, query)).exp()
    sums = torch.zeros_like(top).index_add(0, query, weights)

    attended = v.new_zeros(v.shape).index_add(0, query, weights[..., None] * v.index_select(0, key))
    shares = weights.new_zeros((count * height, heads))
    shares = shares.index_add(0, of_query, weights.repeat(3, 1))
    encoded = torch.einsum("nrh,rhd->nhd", shares.view(count, height, heads), for_values)
    return (attended + encoded) / sums[..., None]
