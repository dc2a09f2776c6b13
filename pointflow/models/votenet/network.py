"""Seeds vote for the centres of their objects, and each cluster of votes proposes a box."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from pointflow.config.votenet import VoteNetSettings
from pointflow.data.detection.batches import Scenes
from pointflow.models.detector import Detected, Proposals, Votes
from pointflow.models.layers import MLP
from pointflow.models.levels import Level
from pointflow.models.votenet.backbone import Backbone, BallPooling
from pointflow.models.votenet.coding import decode

_FARTHEST_VOTE = 1e9  # metres


class Voting(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(MLP(width, [width, width]), nn.Linear(width, 3 + width))

    def forward(self, features: Tensor, seeds: Level) -> tuple[Tensor, Level]:
        """The votes' features and positions."""
        change = self.layers(features)
        # The searches refuse what is not finite. A diverged model still shows in the features.
        shifts = change[:, :3].float().nan_to_num().clamp(-_FARTHEST_VOTE, _FARTHEST_VOTE)
        votes = Level(seeds.xyz + shifts, seeds.offsets)
        return normalize(features + change[:, 3:]), votes


class ProposalHead(nn.Module):
    templates: Tensor

    def __init__(
        self,
        inputs: int,
        widths: list[int],
        classes: int,
        headings: int,
        templates: list[list[float]],
    ) -> None:
        super().__init__()
        self.parts = [2, 3, headings, headings, 5 * classes]
        self.layers = nn.Sequential(MLP(inputs, widths), nn.Linear(widths[-1], sum(self.parts)))
        self.register_buffer("templates", torch.tensor(templates, dtype=torch.float32))

    def forward(self, features: Tensor, clusters: Tensor) -> Proposals:
        """(B * K, inputs) and (B, K, 3)."""
        output = self.layers(features).float().unflatten(0, clusters.shape[:2])
        objectness, offsets, headings, turns, by_class = output.split(self.parts, dim=2)
        by_class = by_class.unflatten(2, (-1, 5))
        return Proposals(
            clusters=clusters,
            objectness=objectness,
            centres=clusters + offsets,
            heading_logits=headings,
            heading_residuals=turns,
            size_logits=by_class[..., 0],
            size_residuals=by_class[..., 1:4],
            class_logits=by_class[..., 4],
            templates=self.templates,
        )


class VoteNet(nn.Module):
    def __init__(
        self,
        classes: int,
        features: int,
        templates: list[list[float]],
        upright: bool = False,
        **options: Any,
    ) -> None:
        """`templates` are each class's usual sizes. `upright` boxes have no yaw."""
        super().__init__()
        settings = VoteNetSettings(**options)
        self.upright, headings = upright, 1 if upright else settings.headings
        self.backbone = Backbone(features, settings)
        self.voting = Voting(self.backbone.width)
        self.clustering = BallPooling(self.backbone.width, settings.clusters)
        self.head = ProposalHead(
            settings.clusters.widths[-1], settings.head, classes, headings, templates
        )

    def forward(self, scenes: Scenes) -> Detected:
        clouds, (count, points, _) = scenes.clouds, scenes.xyz.shape
        features, seeds, rows = self.backbone(clouds.features, Level(clouds.xyz, clouds.offsets))
        features, votes = self.voting(features, seeds)

        # Sampling the seeds spreads the clusters in proportion to the objects' surfaces.
        counts = self.clustering.counts(votes)
        clusters = votes.keep((votes if self.training else seeds).farthest(counts), counts)
        features = self.clustering(features, votes, clusters)
        proposals = self.head(features, clusters.xyz.view(count, -1, 3))
        cast = Votes(rows.view(count, -1) % points, votes.xyz.view(count, -1, 3))
        return Detected(decode(proposals, self.upright), cast, proposals)
