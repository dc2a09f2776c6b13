"""What a network is told of each point of a crop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from pointflow.data.augment import turn_normals
from pointflow.data.scenes.crops import Crop
from pointflow.data.scenes.scene import Scene
from pointflow.errors import InputError

POSITIONS = ("xyz", "offset", "column", "scan_position")
_AS_THEY_ARE = (*POSITIONS, "colour", "normal")
_OTHER_SCALE = 4  # deviations, from the training mean to a scan's median
_MOST_DEVIATIONS = 10  # one wild value must not swamp its neighbours

Moments = dict[str, list[list[float]]]  # an input's means, and its standard deviations


@dataclass(frozen=True)
class Inputs:
    names: Sequence[str]
    voxel: float
    reach: float  # a usual crop's radius
    signed_colour: bool
    moments: Moments = field(default_factory=dict)

    def sample(
        self,
        crop: Crop,
        scene: Scene,
        recolour: Callable[[np.ndarray], np.ndarray] = lambda colour: colour,
        colourless: bool = False,
    ) -> dict[str, np.ndarray]:
        """`xyz` from a corner of the grid that thinned the crop, and the `inputs` side by side."""
        xyz, parts = crop.offsets - _lowest(crop.offsets), []
        for name in self.names:
            values = xyz if name == "xyz" else self._encode(name, crop, scene)
            if name == "colour":
                values = recolour(values)
                values = (2 * values - 1 if self.signed_colour else values) * (not colourless)
            if name in self.moments:
                mean, deviation = np.array(self.moments[name], np.float32)
                values = ((values - mean) / deviation).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
            parts.append(values)
        on_grid = crop.offsets + crop.phase
        return {
            "xyz": on_grid - np.floor(_lowest(on_grid) / self.voxel) * np.float32(self.voxel),
            "inputs": np.concatenate([xyz[:, :0], *parts], 1, dtype=np.float32),
        }

    def measure(self, crops: Sequence[tuple[Crop, Scene]]) -> Moments:
        moments = {}
        for name in self.names:
            if name not in _AS_THEY_ARE:
                values = np.concatenate([self._encode(name, *each) for each in crops], dtype=float)
                deviation = values.std(axis=0)
                deviation[np.ptp(values, axis=0) == 0] = 1
                moments[name] = [values.mean(axis=0).tolist(), deviation.tolist()]
        return moments

    def check_intensity(self, values: np.ndarray | None, name: str) -> None:
        """Scanners and exporters each have their own scale, and a wrong one spoils the labels."""
        if values is None or not (some := values[:: 1 + len(values) // 10_000]).size:
            return
        [mean], [deviation] = self.moments["intensity"]
        median = np.median(np.nan_to_num(some))
        if abs(np.arcsinh(median) - mean) > _OTHER_SCALE * max(deviation, 0.25):
            raise InputError(
                f"{name} has intensities around {median:.3g}, and the model learnt from ones "
                f"around {np.sinh(mean):.3g}. Rescale them, or fine-tune it on scans like this."
            )

    def _encode(self, name: str, crop: Crop, scene: Scene) -> np.ndarray:
        stored = crop.points["xyz" if name in POSITIONS else name]
        values = stored.astype(np.float32).reshape(len(stored), -1)
        match name:
            case "offset":
                return crop.offsets / np.float32(self.reach)
            case "column":
                return np.concatenate([crop.offsets[:, :2], values[:, 2:]], axis=1)
            case "scan_position":
                return values / np.where(scene.extent > 0, scene.extent, 1)
            case "colour":
                return values / 255
            case "normal":
                return turn_normals(values, crop.matrix)
            case "intensity":
                return np.arcsinh(values)
            case "height":  # finely near the ground, where classes lie close together
                return np.arcsinh(values / np.float32(self.voxel / 4))
            case "returns":
                return np.concatenate([values, values[:, :1] >= values[:, 1:]], axis=1)
        return values


def width_of(name: str) -> int:
    return 3 if name in (*_AS_THEY_ARE, "returns") else 1


def _lowest(xyz: np.ndarray) -> np.ndarray:
    """NumPy is slow to reduce rows of three."""
    return np.array([axis.min() for axis in xyz.T])
