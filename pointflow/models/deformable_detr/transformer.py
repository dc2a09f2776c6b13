"""Multi-scale deformable attention, and the encoder's and decoder's layers around it."""

import math

import torch
from torch import Tensor, nn

from pointflow import ops
from pointflow.config.deformable_detr import NetworkSettings
from pointflow.models.deformable_detr.dense import AddAndNorm, FeedForward, Linear
from pointflow.models.deformable_detr.levels import Layout, initialise


class DeformableAttention(nn.Module):
    """Each query reads a few points of every level, around its reference point or in its box."""

    def __init__(self, width: int, heads: int, levels: int, points: int) -> None:
        super().__init__()
        self.heads, self.levels, self.points = heads, levels, points
        self.sampling_offsets = Linear(width, heads * levels * points * 2)
        self.attention_weights = Linear(width, heads * levels * points)
        self.value_proj = Linear(width, width)
        self.output_proj = Linear(width, width)

        initialise(self.value_proj, self.output_proj)
        for parameter in (self.sampling_offsets.weight, *self.attention_weights.parameters()):
            nn.init.zeros_(parameter)
        # Each head starts by looking its own way, with its points 1, 2, ... cells out.
        angles = torch.arange(heads) * (2 * math.pi / heads)
        ways = torch.stack([angles.cos(), angles.sin()], dim=1)
        ways = ways / ways.abs().amax(dim=1, keepdim=True)
        offsets = ways[:, None, None] * torch.arange(1, points + 1)[:, None]
        self.sampling_offsets.bias = nn.Parameter(offsets.repeat(1, levels, 1, 1).flatten())

    def forward(
        self, queries: Tensor, references: Tensor, tokens: Tensor, layout: Layout
    ) -> Tensor:
        """(B, Q, C) with their (B, Q, 2 or 4) references, and (B, S, C) -> (B, Q, C)."""
        values = self.value_proj(tokens)
        if layout.padding is not None:
            values = values.masked_fill(layout.padding, 0)
        samples = (*queries.shape[:2], self.heads, self.levels, self.points)
        weights = self.attention_weights(queries).view(*samples[:3], -1)
        weights = weights.softmax(dim=3, dtype=references.dtype).view(samples)
        offsets = self.sampling_offsets(queries).view(*samples, 2)
        locations = self._locate(offsets, references, layout)
        values = values.unflatten(2, (self.heads, -1))
        return self.output_proj(ops.deformable_attention(values, layout.shapes, locations, weights))

    def _locate(self, offsets: Tensor, references: Tensor, layout: Layout) -> Tensor:
        """Offsets count cells from a point. In a box, an offset of `points` reaches the edge."""
        pairs = references.unflatten(2, (-1, 1, 2)) * layout.valid_ratios[:, None, None]
        centres = pairs[:, :, :1]  # (B, Q, 1, L, 2), as shares of the padded maps
        is_box = references.shape[2] == 4
        steps = pairs[:, :, 1:] / (2 * self.points) if is_box else layout.cell_sizes
        # Written out for each point, since a broadcast over runs of two is not vectorised.
        centres, steps = (torch.cat([each] * self.points, dim=-1) for each in (centres, steps))
        return torch.addcmul(centres, offsets.flatten(-2), steps).view_as(offsets)


class EncoderLayer(nn.Module):
    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        width, dropout = settings.width, settings.dropout
        self.attention = DeformableAttention(
            width, settings.heads, settings.levels, settings.points
        )
        self.attention_norm = AddAndNorm(width, dropout)
        self.feedforward = FeedForward(width, settings.feedforward, dropout)
        self.feedforward_norm = AddAndNorm(width, dropout)
        for layer in (self.feedforward.expand, self.feedforward.contract):
            nn.init.xavier_uniform_(layer.weight)

    def forward(
        self, rows: Tensor, positions: Tensor, references: Tensor, tokens: Tensor, layout: Layout
    ) -> Tensor:
        """(B, Q, C) -> (B, Q, C). In the encoder, the rows are the tokens themselves."""
        rows = self.attention_norm(
            rows, self.attention(rows + positions, references, tokens, layout)
        )
        return self.feedforward_norm(rows, self.feedforward(rows))


class DecoderLayer(EncoderLayer):
    """The queries attend to each other, and then read the tokens as an encoder layer does."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__(settings)
        self.self_attention = nn.MultiheadAttention(
            settings.width, settings.heads, settings.dropout, batch_first=True
        )
        self.self_attention_norm = AddAndNorm(settings.width, settings.dropout)
        initialise(self.self_attention.out_proj)

    def forward(
        self, rows: Tensor, positions: Tensor, references: Tensor, tokens: Tensor, layout: Layout
    ) -> Tensor:
        placed = rows + positions
        update, _ = self.self_attention(placed, placed, rows, need_weights=False)
        rows = self.self_attention_norm(rows, update)
        return super().forward(rows, positions, references, tokens, layout)
