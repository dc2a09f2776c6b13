"""The one batch layout for points: clouds packed end to end, with offsets."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Self

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Clouds:
    xyz: Tensor  # (N, 3) float32
    features: Tensor  # (N, F) float32, where F may be 0
    offsets: Tensor  # (B + 1,) int64 from 0, always on the CPU
    seeds: Tensor  # (B,) int64 below 2**32, for a model's own randomness about each cloud

    @classmethod
    def pack(
        cls,
        samples: Sequence[dict[str, np.ndarray]],
        features: Sequence[str] = (),
        seeds: Sequence[int] | None = None,
    ) -> Self:
        """Each sample has an "xyz" array and one for each of `features`."""

        def packed(key: str) -> Tensor:
            array = np.concatenate([sample[key] for sample in samples], dtype=np.float32)
            return torch.from_numpy(array).reshape(len(array), -1)

        xyz = packed("xyz")
        return cls(
            xyz=xyz,
            features=torch.cat([xyz[:, :0], *map(packed, features)], dim=1),
            offsets=torch.tensor([0, *accumulate(len(sample["xyz"]) for sample in samples)]),
            seeds=torch.tensor(seeds or [0] * len(samples)),
        )

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def select(self, clouds: Sequence[int]) -> tuple[Self, Tensor]:
        """Some of the clouds, and where their points lie in this batch."""
        spans = [torch.arange(*self.offsets[each : each + 2].tolist()) for each in clouds]
        offsets, points = torch.tensor([0, *accumulate(map(len, spans))]), torch.cat(spans)
        xyz, features, seeds = self.xyz[points], self.features[points], self.seeds[list(clouds)]
        return replace(self, xyz=xyz, features=features, offsets=offsets, seeds=seeds), points

    def to(self, device: torch.device) -> Self:
        moved = ("xyz", "features", "seeds")
        return replace(
            self, **{name: getattr(self, name).to(device, non_blocking=True) for name in moved}
        )


def deal(sizes: Tensor, hands: int) -> list[list[int]]:
    """Shares clouds out by their sizes: the largest first, each to the emptiest hand."""
    dealt: list[list[int]] = [[] for _ in range(hands)]
    for cloud in sizes.argsort(descending=True, stable=True).tolist():
        min(dealt, key=lambda hand: sizes[hand].sum().item()).append(cloud)
    return dealt
