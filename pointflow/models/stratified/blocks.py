"""The transformer block."""

import torch
from torch import Tensor, nn

from pointflow import ops
from pointflow.config.stratified import StratifiedSettings
from pointflow.models.layers import PointDropout
from pointflow.models.stratified.geometry import Grid, table_length

INITIAL_SPREAD = 0.02
ROLES = ("query", "key", "value")


class WindowAttention(nn.Module):
    def __init__(self, width: int, heads: int, settings: StratifiedSettings) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.tables = nn.ParameterDict()
        for role in filter(settings.encoding.__contains__, ROLES):
            table = torch.empty(3, table_length(settings), heads, width // heads)
            self.tables[role] = nn.Parameter(nn.init.trunc_normal_(table, std=INITIAL_SPREAD))
        self.mix = nn.Linear(width, width)

    def forward(self, features: Tensor, grid: Grid) -> Tensor:
        """(N, C) -> (N, C)."""
        qkv, encoding = self.qkv(features).unflatten(1, (3, self.heads, -1)), None
        if self.tables:
            absent = torch.zeros_like(next(iter(self.tables.values())))
            tables = torch.stack([self.tables.get(role, absent) for role in ROLES])
            encoding = ops.RelativeEncoding(tables, grid.positions, grid.step, grid.slack)
        return self.mix(ops.window_attention(qkv, grid.windows, encoding).flatten(1))


class Block(nn.Module):
    def __init__(
        self, width: int, heads: int, settings: StratifiedSettings, drop_path: float, number: int
    ) -> None:
        super().__init__()
        hidden = settings.expansion * width
        self.norm = nn.LayerNorm(width)
        self.attention = WindowAttention(width, heads, settings)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, hidden), nn.GELU(), nn.Linear(hidden, width)
        )
        self.drop_attention = PointDropout(drop_path, 2 * number, whole_rows=True)
        self.drop_feed_forward = PointDropout(drop_path, 2 * number + 1, whole_rows=True)

    def forward(self, features: Tensor, grid: Grid, seeds: Tensor, offsets: Tensor) -> Tensor:
        """(N, C) -> (N, C)."""
        attended = self.attention(self.norm(features), grid)
        features = features + self.drop_attention(attended, seeds, offsets)
        return features + self.drop_feed_forward(self.feed_forward(features), seeds, offsets)
