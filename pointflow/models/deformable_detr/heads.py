"""The prediction heads, and the two sources of the decoder's queries."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from pointflow.models.deformable_detr.dense import GeometryLinear, Linear
from pointflow.models.deformable_detr.levels import Layout, initialise, sine_embedding

_PRIOR = 0.01  # every class's score at the start
_FINEST_ANCHOR = 0.05
_SATURATED = 1e4  # a logit whose sigmoid is 1, and whose gradient is 0 where infinity's is NaN


class Head(nn.Module):
    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.classes = Linear(width, classes)
        nn.init.constant_(self.classes.bias, math.log(_PRIOR / (1 - _PRIOR)))
        self.correction = GeometryLinear(width, 4)
        self.hidden = nn.Sequential(
            Linear(width, width), nn.ReLU(), Linear(width, width), nn.ReLU()
        )
        for parameter in self.correction.parameters():
            nn.init.zeros_(parameter)

    def logits(self, rows: Tensor) -> Tensor:
        """(..., C) -> (..., classes), in float32 under autocast."""
        return self.classes(rows).to(self.classes.weight.dtype)

    def boxes(self, rows: Tensor, reference_logits: Tensor) -> Tensor:
        """(..., C), and the logits of a point or a box -> (..., 4)."""
        start = pad(reference_logits, (0, 4 - reference_logits.shape[-1]))
        return (self.correction(self.hidden(rows)) + start).sigmoid()


class Queries(NamedTuple):
    positions: Tensor  # (B, Q, C)
    contents: Tensor  # (B, Q, C)
    references: Tensor  # (B, Q, 2) points or (B, Q, 4) boxes
    proposal_logits: Tensor | None = None
    proposal_boxes: Tensor | None = None


class LearnedQueries(nn.Module):
    """The same queries for every image."""

    def __init__(self, width: int, count: int) -> None:
        super().__init__()
        self.table = nn.Parameter(torch.randn(count, 2 * width))
        self.reference_points = GeometryLinear(width, 2)
        initialise(self.reference_points)

    def forward(self, tokens: Tensor, layout: Layout) -> Queries:
        positions, contents = self.table.expand(len(tokens), -1, -1).chunk(2, dim=2)
        return Queries(positions, contents, self.reference_points(positions).sigmoid())


class ProposedQueries(nn.Module):
    """The first of two stages: every token proposes a box, and the best boxes become queries."""

    def __init__(self, width: int, count: int, head: Head) -> None:
        super().__init__()
        self.count = count
        self.project = nn.Sequential(Linear(width, width), nn.LayerNorm(width))
        self.head = head
        self.embed = nn.Sequential(Linear(2 * width, 2 * width), nn.LayerNorm(2 * width))
        for layers in (self.project, self.embed):
            nn.init.xavier_uniform_(layers.get_parameter("0.weight"))

    def forward(self, tokens: Tensor, layout: Layout) -> Queries:
        sides = _FINEST_ANCHOR * 2.0 ** torch.arange(len(layout.shapes), device=tokens.device)
        sides = layout.to_tokens(sides[:, None]).expand_as(layout.centres)
        anchors = torch.cat([layout.centres, sides], dim=2)
        # This covers the padding too, whose centres lie beyond 1.
        unfit = ((anchors <= 0.01) | (anchors >= 0.99)).any(dim=2, keepdim=True)
        rows = self.project(tokens.masked_fill(unfit, 0))
        logits = self.head.logits(rows)
        boxes = self.head.boxes(rows, anchors.logit().masked_fill(unfit, _SATURATED))

        # The loss trains the proposals' first class to mean "any object".
        best = logits[..., 0].topk(min(self.count, tokens.shape[1]), dim=1).indices
        references = boxes.detach().take_along_dim(best[..., None], dim=1)
        embedded = self.embed(sine_embedding(references, tokens.shape[2] // 2))
        positions, contents = embedded.chunk(2, dim=2)
        return Queries(positions, contents, references, logits, boxes)
