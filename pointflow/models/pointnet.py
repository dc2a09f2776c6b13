"""PointNet (Qi, Su, Mo and Guibas, CVPR 2017)."""

from typing import Any

import torch
from torch import Tensor, nn

from pointflow.config.models import PointNetSettings
from pointflow.data.clouds import Clouds
from pointflow.models.layers import MLP, ClassifierHead, Penalised, dense_runs, max_over_clouds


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


class PointNet(nn.Module):
    def __init__(self, classes: int, features: int = 0, **options: Any) -> None:
        super().__init__()
        settings = PointNetSettings(**options)
        width = settings.point_widths[-1]
        self.regulariser = settings.regulariser
        self.input_transform = TNet(3, settings) if settings.transforms else None
        self.points = MLP(3 + features, settings.point_widths)
        self.feature_transform = TNet(width, settings) if settings.transforms else None
        self.cloud = MLP(width, settings.global_widths)
        self.head = ClassifierHead(settings.global_widths[-1], classes, settings)
        self.apply(_initialise)

    def forward(self, clouds: Clouds) -> Tensor | Penalised:
        xyz, offsets, skew = clouds.xyz, clouds.offsets, None
        if self.input_transform:
            xyz, _ = self.input_transform(xyz, offsets)
        features = self.points(torch.cat([xyz, clouds.features], dim=1))
        if self.feature_transform:
            features, skew = self.feature_transform(features, offsets)
        logits = self.head(max_over_clouds(self.cloud, features, offsets), clouds.seeds)
        return logits if skew is None else Penalised(logits, self.regulariser * skew)


def _initialise(module: nn.Module) -> None:
    """As in the paper's code. `apply` reaches a T-Net after its layers."""
    if isinstance(module, nn.Linear):
        nn.init.xavier_uniform_(module.weight)
        nn.init.zeros_(module.bias)
    elif isinstance(module, nn.BatchNorm1d):
        module.eps = 1e-3
    elif isinstance(module, TNet):
        nn.init.zeros_(module.matrix.weight)
