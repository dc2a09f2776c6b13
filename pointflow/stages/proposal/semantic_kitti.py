"""The 19 classes of SemanticKITTI (Behley et al., 2019). Moving objects join still ones."""

from collections.abc import Sequence

from pointflow.data.datasets import Source

_CLASSES = {
    "car": [10, 252],
    "bicycle": [11],
    "motorcycle": [15],
    "truck": [18, 258],
    "other vehicle": [20, 13, 16, 256, 257, 259],
    "person": [30, 254],
    "bicyclist": [31, 253],
    "motorcyclist": [32, 255],
    "road": [40, 60],
    "parking": [44],
    "sidewalk": [48],
    "other ground": [49],
    "building": [50],
    "fence": [51],
    "vegetation": [70],
    "trunk": [71],
    "terrain": [72],
    "pole": [80],
    "traffic sign": [81],
}
_UNSCORED = {0, 1, 52, 99}


def kitti_classes(sources: Sequence[Source], codes: set[int]) -> dict[str, list[int]] | None:
    """None, unless these are sweeps in KITTI's sequences, and have only its codes."""
    known = {code for each in _CLASSES.values() for code in each}
    fits = all(source.group for source in sources) and known >= codes - _UNSCORED != set()
    return _CLASSES if fits else None
