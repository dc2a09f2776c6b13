"""Runs a segmenter over a patch of a scene, and merges its overlapping crops."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import nn

from pointflow.config.experiments import SegmentationEvaluation
from pointflow.data.augment import rotation
from pointflow.data.clouds import Clouds
from pointflow.data.scenes.covering import Patch, cover
from pointflow.data.scenes.crops import Crop, Cropper
from pointflow.data.scenes.inputs import Inputs
from pointflow.data.scenes.scene import Points, Scene, take
from pointflow.data.scenes.voxels import grid_phase, voxelise
from pointflow.tasks.labelling import logits_and_penalty

_POINTS_AT_ONCE = 2**15


@dataclass(frozen=True)
class Scorer:
    model: nn.Module
    device: torch.device
    classes: int
    cropper: Cropper
    inputs: Inputs
    protocol: SegmentationEvaluation

    def __call__(self, patch: Patch) -> tuple[Points, np.ndarray]:
        """The patch's own points, and their (n, classes) probabilities."""
        points, own = patch.read(self.cropper, margin=self.inputs.reach)
        votes = self.protocol.angles
        total = sum(self._vote(patch.scene, points, own, *vote) for vote in enumerate(votes))
        scores = torch.as_tensor(total).div_(len(votes))
        probabilities = scores.softmax(dim=1) if self.protocol.average == "logits" else scores
        return {name: column[:own] for name, column in points.items()}, probabilities.numpy()

    def _vote(
        self, scene: Scene, points: Points, own: int, number: int, degrees: float
    ) -> np.ndarray:
        random = np.random.default_rng(number)
        matrix = rotation(2, np.radians(degrees)).astype(np.float32)
        xyz = points["xyz"] @ matrix
        voxels = voxelise(xyz, None if self.cropper.column else self.cropper.voxel)
        is_ours = voxels.member(0) < own
        if self.protocol.every_point:
            rounds = range(voxels.counts[is_ours].max())
            slots = np.arange(len(xyz))
        else:
            rounds, slots = range(1), voxels.ids

        def crops() -> Iterator[tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]]:
            blend = not self.protocol.every_point
            for each in rounds:
                members = voxels.any_member(random) if blend else voxels.member(each)
                wanted = is_ours & (voxels.counts > each)
                thinned = xyz.take(members, axis=0)
                for kept, centre, weights in cover(thinned, wanted, self.cropper, blend, random):
                    near = thinned.take(kept, axis=0)
                    phase = grid_phase(near, centre, self.cropper.voxel)
                    crop = Crop(take(points, members[kept]), near - centre, matrix, phase)
                    yield slots[members[kept]], weights, self.inputs.sample(crop, scene)

        # The last column adds up the weights.
        sums, waiting = np.zeros((slots.max() + 1, self.classes + 1), np.float32), crops()
        while batch := list(islice(waiting, max(1, _POINTS_AT_ONCE // self.cropper.points))):
            outputs = self._outputs([sample for _, _, sample in batch])
            for (places, weights, _), output in zip(batch, outputs, strict=True):
                sums[places] += np.c_[output * weights[:, None], weights]
        sums = sums[slots[:own]]
        return sums[:, :-1] / sums[:, -1:]

    @torch.no_grad()
    def _outputs(self, samples: list[dict[str, np.ndarray]]) -> list[np.ndarray]:
        clouds = Clouds.pack(samples, ["inputs"])
        logits = logits_and_penalty(self.model, clouds.to(self.device))[0].float()
        outputs = logits if self.protocol.average == "logits" else logits.softmax(dim=1)
        return np.split(outputs.cpu().numpy(), clouds.offsets[1:-1].tolist())
