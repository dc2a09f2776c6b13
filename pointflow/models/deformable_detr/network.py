"""The whole network: backbone, levels, encoder, queries, decoder and heads."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pointflow.config.deformable_detr import NetworkSettings
from pointflow.models.deformable_detr.backbone import Backbone
from pointflow.models.deformable_detr.checkpoint import load_checkpoint
from pointflow.models.deformable_detr.heads import Head, LearnedQueries, ProposedQueries
from pointflow.models.deformable_detr.levels import Levels
from pointflow.models.deformable_detr.transformer import DecoderLayer, EncoderLayer

_FIRST_SIZE_LOGIT = -2.0  # boxes start at 0.12 of the image's sides


class Predictions(NamedTuple):
    """Boxes are (cx, cy, w, h), as shares of the unpadded image."""

    logits: Tensor  # (layers, B, Q, classes). In evaluation mode, only the last layer's.
    boxes: Tensor  # (layers, B, Q, 4)
    proposal_logits: Tensor | None  # (B, S, classes), with two stages
    proposal_boxes: Tensor | None  # (B, S, 4)


class DeformableDetr(nn.Module):
    def __init__(self, classes: int, **options: Any) -> None:
        super().__init__()
        self.settings = settings = NetworkSettings.parse(options, "model")
        width, depth = settings.width, settings.decoder_layers
        self.backbone = Backbone(settings)
        self.levels = Levels(self.backbone.channels, settings.levels, width)
        self.encoder = nn.ModuleList(EncoderLayer(settings) for _ in range(settings.encoder_layers))
        self.decoder = nn.ModuleList(DecoderLayer(settings) for _ in range(depth))

        head = Head(width, classes)
        others = [copy.deepcopy(head) for _ in range(depth - 1 if settings.refine else 0)]
        self.heads = nn.ModuleList([head, *others])
        self.queries: nn.Module
        if settings.two_stage:
            self.queries = ProposedQueries(width, settings.queries, copy.deepcopy(head))
        else:
            self.queries = LearnedQueries(width, settings.queries)
            nn.init.constant_(head.correction.bias[2:], _FIRST_SIZE_LOGIT)

    def forward(self, pixels: Tensor, sizes: Tensor) -> Predictions:
        """(B, 3, H, W), padded at the bottom and right; (B, 2) unpadded (H, W), on the CPU."""
        tokens, positions, layout = self.levels(self.backbone(pixels), pixels.shape[2:], sizes)
        for layer in self.encoder:
            tokens = layer(tokens, positions, layout.centres, tokens, layout)

        positions, rows, references, *proposals = self.queries(tokens, layout)
        refine, logits, boxes = self.settings.refine, [], []
        for number, layer in enumerate(self.decoder):
            rows = layer(rows, positions, references, tokens, layout)
            head: Any = self.heads[number if refine else 0]
            reported = self.training or layer is self.decoder[-1]
            if reported or refine:
                found = head.boxes(rows, references.logit(eps=1e-5))
            if reported:
                logits.append(head.logits(rows))
                boxes.append(found)
            if refine:
                references = found.detach()
        return Predictions(torch.stack(logits), torch.stack(boxes), *proposals)

    def load_pretrained(self, classes: Sequence[str] | None = None) -> None:
        """Loads the checkpoint, or else the backbone's ImageNet weights if it is `pretrained`.

        Each of `classes` that the checkpoint names takes its weights, and the others start fresh.
        With no names, the outputs are the checkpoint's own.
        """
        if self.settings.checkpoint:
            load_checkpoint(self, self.settings.checkpoint, self.settings, classes)
        elif self.settings.pretrained:
            self.backbone.load_pretrained()
