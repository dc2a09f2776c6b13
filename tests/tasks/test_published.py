from types import SimpleNamespace

import numpy as np
import pytest

from pointflow.config.params import read_params
from pointflow.tasks.published import find_benchmark
from tests.projects import REPOSITORY

HDF5, MESH = "ply_data_train0.h5[{}]", "bed/train/{}.off"
FRAMES = {"annotations": "v1 boxes, official layout"}


def found(preset, name, train, test, classes, facts=(), row="{}", generated=False, **changes):
    """The benchmark of a preset's experiment, on data of this size."""
    params = read_params(REPOSITORY / "pipelines" / f"{preset}.yaml")
    experiment = params.experiments[name].model_copy(update=changes)
    columns = {
        "name": np.array([row.format(number) for number in range(train + test)]),
        "split": np.repeat(["train", "test"], [train, test]),
    }
    manifest = SimpleNamespace(generated=generated, facts=dict(facts), features=[])
    shards = SimpleNamespace(manifest=manifest, column=columns.get)
    return find_benchmark(experiment, params.datasets[experiment.dataset], shards, ["a"] * classes)


@pytest.mark.parametrize(
    ("case", "benchmark"),
    [
        (("modelnet40", "pointnet", 9840, 2468, 40, {"points": 1024}, HDF5), "ModelNet40's HDF5"),
        (("s3dis", "point-transformer", 204, 68, 13), "S3DIS Area 5, every point, no voting"),
        (("s3dis", "stratified-transformer", 204, 68, 13), "S3DIS Area 5, every point, with"),
        (("scannet", "stratified-transformer", 1201, 312, 20), "ScanNet v2 validation, every"),
        (("s3dis", "point-transformer-v3", 204, 68, 13), "S3DIS Area 5, every point, with"),
        (("scannet", "point-transformer-v3", 1201, 312, 20), "ScanNet v2 validation, every"),
        (("scannet-detection", "votenet", 1201, 312, 18), "ScanNet v2 validation boxes"),
        (("sunrgbd", "votenet", 5285, 5050, 10, FRAMES), "SUN RGB-D"),
        (
            ("coco", "refined", 118_287, 5000, 80, {"origins": {"test": "instances_val2017.json"}}),
            "COCO",
        ),
    ],
)
def test_the_presets_meet_their_benchmarks_on_the_whole_real_data(case, benchmark):
    assert found(*case).startswith(benchmark)
    assert found(*case, generated=True) is None
    assert found(*case[:3], case[3] - 1, *case[4:]) is None


@pytest.mark.parametrize(
    "case",
    [
        ("modelnet40", "pointnet", 9843, 2468, 40, {"points": 1024}, "bed/train/{}.npy"),
        ("modelnet40", "pointnet", 9840, 2468, 40, {"points": 1024}, MESH),
        ("modelnet40", "pointnet", 9840, 2468, 40, {"points": 2048}, HDF5),
        ("modelnet40", "pointnet", 9840, 2468, 30, {"points": 1024}, HDF5),
        ("modelnet40", "pointnet2-ssg", 9840, 2468, 40, {"points": 1024}, HDF5),  # votes
        ("s3dis", "pointnet", 204, 68, 13),  # columns
        ("s3dis", "point-transformer", 224, 48, 13),  # another area
        ("sunrgbd", "votenet", 5285, 5050, 10, {"annotations": "v2 boxes, official layout"}),
    ],
)
def test_other_data_or_another_protocol_has_no_published_score(case):
    assert found(*case) is None
