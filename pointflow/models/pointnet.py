"""PointNet (Qi, Su, Mo and Guibas, CVPR 2017)."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from pointflow.config.models import PointNetSegmenterSettings, PointNetSettings
from pointflow.data.clouds import Clouds
from pointflow.models.layers import (
    MLP,
    ClassifierHead,
    JoiningMLP,
    Penalised,
    SegmenterHead,
    dense_runs,
    max_over_clouds,
    require_features,
    to_points,
)


class TNet(nn.Module):
    """Predicts a matrix for each cloud, and multiplies the cloud's rows by it."""

    def __init__(self, width: int, settings: PointNetSettings) -> None:
        super().__init__()
        self.points = MLP(width, settings.transform_widths)
        self.cloud = MLP(settings.transform_widths[-1], settings.transform_head)
        self.matrix = nn.Linear(settings.transform_head[-1], width * width)

    def forward(self, rows: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """(N, K) -> the transformed rows (N, K), and each matrix's ||A A^T - I||^2 (B,)."""
        width = rows.shape[1]
        change = self.matrix(self.cloud(max_over_clouds(self.points, rows, offsets)))
        with torch.autocast(rows.device.type, enabled=False):
            identity = torch.eye(width, dtype=self.matrix.weight.dtype, device=rows.device)
            matrices = identity + change.view(-1, width, width)
            runs = dense_runs(rows.to(matrices.dtype), offsets)
            own = matrices.split([len(run) for run in runs])
            moved = [(run @ each).flatten(0, 1) for run, each in zip(runs, own, strict=True)]
            return torch.cat(moved), (matrices @ matrices.mT - identity).square().sum((1, 2))


class _Encoder(nn.Module):
    def __init__(self, transformed: int, others: int, settings: PointNetSettings) -> None:
        super().__init__()
        width = settings.point_widths[-1]
        self.regulariser = settings.regulariser
        self.input_transform = TNet(transformed, settings) if settings.transforms else None
        self.points = MLP(transformed + others, settings.point_widths)
        self.feature_transform = TNet(width, settings) if settings.transforms else None
        self.cloud = MLP(width, settings.global_widths)

    def encode(
        self, transformed: Tensor, others: Tensor, offsets: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        """Each point's feature, each cloud's feature, and each cloud's penalty if there is one."""
        if self.input_transform:
            transformed, _ = self.input_transform(transformed, offsets)
        features, penalty = self.points(torch.cat([transformed, others], dim=1)), None
        if self.feature_transform:
            features, skew = self.feature_transform(features, offsets)
            penalty = self.regulariser * skew
        return features, max_over_clouds(self.cloud, features, offsets), penalty


class PointNet(_Encoder):
    def __init__(self, classes: int, features: int = 0, **options: Any) -> None:
        settings = PointNetSettings(**options)
        super().__init__(3, features, settings)
        self.head = ClassifierHead(settings.global_widths[-1], classes, settings)
        self.apply(_initialise)

    def forward(self, clouds: Clouds) -> Tensor | Penalised:
        _, pooled, penalty = self.encode(clouds.xyz, clouds.features, clouds.offsets)
        logits = self.head(pooled, clouds.seeds)
        return logits if penalty is None else Penalised(logits, penalty)


class PointNetSegmenter(_Encoder):
    """Sees only `Clouds.features`, positions included, so the voxel's size changes nothing."""

    def __init__(self, classes: int, features: int, voxel: float, **options: Any) -> None:
        require_features(features)
        settings = PointNetSegmenterSettings(**options)
        super().__init__(features, 0, settings)
        widths = [*settings.point_widths, *settings.global_widths]
        self.summary = MLP(widths[-1], settings.summary_widths)
        widths += settings.summary_widths
        self.decoder = JoiningMLP(settings.point_widths[-1], widths[-1], settings.decoder)
        self.head = SegmenterHead(settings.decoder[-1], classes, settings)
        self.apply(_initialise)

    def forward(self, clouds: Clouds) -> Tensor | Penalised:
        offsets = clouds.offsets
        features, pooled, penalty = self.encode(clouds.features, clouds.features[:, :0], offsets)
        spread = partial(to_points, offsets=offsets)
        features = self.decoder(features, self.summary(pooled), spread)
        logits = self.head(features, clouds.seeds, offsets)
        return logits if penalty is None else Penalised(logits, penalty)


def _initialise(module: nn.Module) -> None:
    """As in the paper's code. `apply` reaches a T-Net after its layers."""
    if isinstance(module, nn.Linear):
        nn.init.xavier_uniform_(module.weight)
        nn.init.zeros_(module.bias)
    elif isinstance(module, nn.BatchNorm1d):
        module.eps = 1e-3
    elif isinstance(module, TNet):
        nn.init.zeros_(module.matrix.weight)
