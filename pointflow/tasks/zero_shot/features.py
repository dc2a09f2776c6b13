"""The frozen backbone's features of many shapes, extracted once and kept on disk."""

import hashlib
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from filelock import FileLock
from torch import Tensor

from pointflow.config.components import users_modules
from pointflow.config.experiments import Experiment
from pointflow.config.project import Project
from pointflow.config.sources import source_digest
from pointflow.data.clouds import Clouds
from pointflow.data.shards import Shards
from pointflow.models.projection import Projector
from pointflow.storage import json_digest, write_file

_POINTS_AT_ONCE = 2**15


class FeatureStore:
    """A file's name follows from all that decides its features, so none is ever stale."""

    def __init__(self, experiment: Experiment) -> None:
        self.settings = experiment.model
        self.source = source_digest(
            [__name__, experiment.network.module, *users_modules(experiment.model)]
        )

    def features(self, model: Projector, shards: Shards, rows: np.ndarray) -> Tensor:
        """(rows, width), on the CPU and not yet normalised."""
        weights = hashlib.sha256(safetensors.torch.save(_copied(model.backbone))).hexdigest()
        key = [self.source, self.settings, weights, model.layer, shards.digest, rows.tolist()]
        path = Project.holding(shards.folder).features / f"{json_digest(key)[:32]}.safetensors"
        # One worker extracts, and the others read. A bucket has no locks, so there all may extract.
        with FileLock(path.with_suffix(".lock")) if isinstance(path, Path) else nullcontext():
            with suppress(FileNotFoundError, safetensors.SafetensorError):
                return safetensors.torch.load(path.read_bytes())["features"]
            features = _extract(model, shards, rows)
            write_file(path, safetensors.torch.save({"features": features}))
        return features


def _copied(backbone: torch.nn.Module) -> dict[str, Tensor]:
    # Copies, since safetensors refuses tied weights.
    return {key: value.cpu().contiguous().clone() for key, value in backbone.state_dict().items()}


def _extract(model: Projector, shards: Shards, rows: np.ndarray) -> Tensor:
    size, found = max(1, _POINTS_AT_ONCE // len(shards[rows[0]]["xyz"])), []
    for start in range(0, len(rows), size):
        shapes = [shards[row] for row in rows[start : start + size]]
        clouds = Clouds.pack(shapes, shards.manifest.features)
        found.append(model.extract(clouds.to(model.centre.device)))
    return torch.cat(found).cpu()
