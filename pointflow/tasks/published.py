"""Published scores, and what a result must share with them to be shown beside them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from pointflow.config.datasets import DatasetSettings
    from pointflow.config.experiments import Experiment
    from pointflow.data.shards import Shards


class Published(NamedTuple):
    model: str
    percent: dict[str, float]
    source: str


@dataclass(frozen=True)
class Benchmark:
    conditions: dict[str, Any]
    scores: list[Published]


_SCANS = {"cross_validate": False, "every_point": True}
_AREA_5 = _SCANS | {"format": "s3dis", "train": 204, "test": 68, "classes": 13}
_SCANNET = {"train": 1201, "test": 312}
_LISTING = "Lai et al. 2022, as Papers with Code lists it"
_POINTCEPT = "README of Pointcept/PointTransformerV3"
_VOTENET = "README of facebookresearch/votenet, approximate"
_DEFORMABLE = "README of fundamentalvision/Deformable-DETR"

BENCHMARKS = {
    "ModelNet40's HDF5 release, 1,024 points, xyz, no voting": Benchmark(
        {"format": "modelnet", "train": 9840, "test": 2468, "classes": 40, "hdf5": True}
        | {"task": "classification", "points": 1024, "features": [], "voting": False},
        [
            Published(
                "PointNet",
                {"accuracy": 89.2},
                "Qi et al. 2017, as yanx27/Pointnet_Pointnet2_pytorch quotes it",
            )
        ],
    ),
    "S3DIS Area 5, every point, no voting": Benchmark(
        _AREA_5 | {"voting": False},
        [
            Published(
                "Point Transformer",
                {"miou": 70.0, "mean_class_accuracy": 76.8, "accuracy": 90.4},
                "README of POSTECH-CVLab/point-transformer",
            )
        ],
    ),
    "S3DIS Area 5, every point, with voting": Benchmark(
        _AREA_5 | {"voting": True},
        [
            Published("Point Transformer V3, relative positions", {"miou": 73.6}, _POINTCEPT),
            Published(
                "Stratified Transformer",
                {"miou": 72.0, "mean_class_accuracy": 78.1, "accuracy": 91.5},
                _LISTING,
            ),
        ],
    ),
    "ScanNet v2 validation, every point, with voting": Benchmark(
        _SCANS | _SCANNET | {"format": "scannet", "classes": 20, "voting": True},
        [
            Published("Point Transformer V3", {"miou": 77.6}, _POINTCEPT),
            Published("Stratified Transformer", {"miou": 74.3}, _LISTING),
        ],
    ),
    "SUN RGB-D, v1 boxes, 20,000 points": Benchmark(
        {"format": "sunrgbd", "train": 5285, "test": 5050, "classes": 10, "usual_classes": True}
        | {"boxes": "v1", "points": 20_000},
        [Published("VoteNet", {"map25": 57, "map50": 32}, _VOTENET)],
    ),
    "ScanNet v2 validation boxes, 40,000 points": Benchmark(
        _SCANNET | {"format": "scannet_boxes", "classes": 18, "points": 40_000, "stored": 50_000},
        [
            Published(
                "VoteNet", {"map25": 62.34, "map50": 40.82}, "mmdetection3d's configs/votenet"
            ),
            Published("VoteNet", {"map25": 58, "map50": 35}, _VOTENET),
        ],
    ),
    "COCO val2017, short side 800": Benchmark(
        {"format": "coco", "train": 118_287, "test": 5000, "classes": 80}
        | {"test_file": "instances_val2017.json", "sides": (800, 1333)},
        [
            Published(f"Deformable DETR{variant}", {"ap": ap}, _DEFORMABLE)
            for variant, ap in {
                ", two-stage": 46.9,
                ", box refinement": 46.2,
                "": 44.5,
                ", single scale, DC5": 41.5,
                ", single scale": 39.4,
            }.items()
        ],
    ),
}


def find_benchmark(
    experiment: "Experiment", dataset: "DatasetSettings", shards: "Shards", classes: list[str]
) -> str | None:
    """The one whose whole dataset and protocol these are. `classes` are those that were scored."""
    if shards.manifest.generated:
        return None
    met = _conditions(experiment, dataset, shards) | {"classes": len(classes)}
    return next(
        (name for name, each in BENCHMARKS.items() if each.conditions.items() <= met.items()), None
    )


def _conditions(experiment: Any, dataset: "DatasetSettings", shards: "Shards") -> dict[str, Any]:
    settings, facts = experiment.resolved(), shards.manifest.facts
    test, names, splits = settings["evaluate"], shards.column("name"), shards.column("split")
    votes = test.get("votes", 1)
    resize = "resize" in settings and (experiment.evaluate.resize or experiment.resize)
    return {
        "format": dataset.format,
        "task": experiment.task,
        # By name, since a scan has many rows.
        "train": len(set(names[splits == "train"])),
        "test": len(set(names[splits == "test"])),
        "hdf5": ".h5[" in names[0],
        "test_file": facts.get("origins", {}).get("test", "").removeprefix("annotations/"),
        "boxes": facts.get("annotations", "").partition(" ")[0],
        "usual_classes": not dataset.options.get("classes"),
        "stored": dataset.options.get("points"),
        "features": shards.manifest.features,
        "points": settings.get("sampling", facts).get("points"),
        "voting": (len(votes) if isinstance(votes, list) else votes) > 1,
        "every_point": test.get("every_point") and not settings["sampling"]["column"],
        "cross_validate": settings.get("cross_validate"),
        "sides": resize and (resize.short, resize.limit),
    }
