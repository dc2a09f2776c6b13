"""Scans whose class is their intensity, so that a model can be exactly right."""

import numpy as np
import pytest
import torch
from torch import nn

from pointflow.config.tasks import parse_experiment
from pointflow.data.formats import Cloud
from pointflow.data.scans import to_tiles
from pointflow.data.scans.blocks import blocks
from pointflow.data.shards import Shards, to_record_batch, write_shards
from pointflow.errors import InputError
from pointflow.records import Manifest
from pointflow.tasks.scene_facts import class_weights
from pointflow.tasks.segmentation import Segmentation
from pointflow.training.jobs import TrainingJob
from pointflow.training.scoring import score
from pointflow.training.team import Team
from tests.scenes import terrain

CPU = Team(device=torch.device("cpu"))
CLASSES, CODES = ["a", "b", "c"], [2, 6, 64]


def cloud(seed, count=3000):
    xyz = terrain(count, seed)
    return Cloud(xyz, {"intensity": np.float32([10, 100, 1000])[np.arange(count) % 3]})


def scans(folder, splits, counts=None, blank=()):
    rows = []
    for seed, split in enumerate(splits):
        count = counts[seed] if counts else 3000
        labels = np.where(np.arange(count) % 10 * (seed not in blank), np.arange(count) % 3, -1)
        tiles = to_tiles(cloud(seed, count), f"scan{seed}", ["intensity"], {}, labels)
        rows += [tile | {"split": split, "group": f"area{seed % 3}"} for tile in tiles]
    files = write_shards(folder, [to_record_batch(rows)])
    described = {"classes": CLASSES, "features": ["intensity"], "facts": {"codes": CODES}}
    Manifest(**described, generated=True, counts={}, files=files).write(folder)
    return Shards(folder)


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return scans(tmp_path_factory.mktemp("scans"), ["train", "train", "test", "unlabelled"])


class ByIntensity(nn.Module):
    def __init__(self, classes=3, features=1, voxel=1):
        super().__init__()
        self.scale = nn.Parameter(torch.tensor([5.0, 5.0, 5.0]))

    def forward(self, clouds):
        return -self.scale * (clouds.features[:, :1] - torch.tensor([-1.22, 0, 1.22])).abs()


def task_for(shards, sampling=(), **keys):
    entry = {"dataset": "d", "task": "segmentation", "model": f"{__name__}:ByIntensity"}
    sampling = {"voxel": 1.0, "points": 64, "inputs": ["intensity"], **dict(sampling)}
    experiment = parse_experiment(entry | {"sampling": sampling} | keys, "e")
    return Segmentation(experiment, Segmentation.prepare(experiment, shards))


def scored(task, shards):
    return score(task, ByIntensity(), shards, task.test_samples(shards), CPU, testing=True)


@pytest.mark.parametrize(
    "keys",
    [
        {"evaluate": {"every_point": True}},
        {"evaluate": {"every_point": True, "votes": [0, 33], "average": "logits"}},
        {"sampling": {"voxel": 0.001}, "evaluate": {"votes": 2}},
        {"sampling": {"column": 8}},
    ],
)
def test_every_labelled_point_is_scored_once_by_its_own_prediction(shards, keys):
    assert scored(task_for(shards, **keys), shards)["confusion"].tolist() == [
        [900, 0, 0], [0, 900, 0], [0, 0, 900],
    ]  # fmt: skip


def test_by_default_a_voxels_points_share_its_prediction(shards):
    task = task_for(shards, {"points": 4096})
    codes = task.predict(ByIntensity(), scan := cloud(7), "scan", CPU.device).codes
    voxels = np.floor(scan.xyz)
    assert len(np.unique(np.c_[voxels, codes], axis=0)) == len(np.unique(voxels, axis=0))
    assert scored(task, shards)["confusion"].sum(axis=1).tolist() == [900, 900, 900]


def test_a_scan_in_whole_millimetres_reaches_the_model_with_one_point_in_a_voxel(shards):
    xyz = (np.random.default_rng(0).random((3000, 3)) * [0.4, 0.4, 0.05] + 1.234).round(3)
    task = task_for(shards, {"voxel": 0.02, "points": 4096}, evaluate={"votes": 4})
    model, seen = ByIntensity(), []
    model.register_forward_pre_hook(lambda _, given: seen.append(given[0].xyz))
    task.predict(model, Cloud(xyz, cloud(0).attributes), "room", CPU.device)
    counts = [len((each.double() / 0.02).floor().unique(dim=0)) for each in seen]
    assert counts == [len(each) for each in seen] and len(counts) == 4


def test_prediction_keeps_the_order_the_codes_and_the_place_of_a_nan(shards):
    scan, task = cloud(7), task_for(shards, evaluate={"every_point": True})
    scan.xyz[4] = np.nan
    found = task.predict(ByIntensity(), scan, "scan", CPU.device)
    assert found.codes.tolist() == [2, 6, 64, 2, -1, 64] + CODES * 998
    assert found.confidence[4] == 0 and found.confidence[5:].min() > 0.9
    assert found.names == {2: "a", 6: "b", 64: "c"}


def test_a_submission_has_a_code_for_each_vertex(shards):
    task = task_for(shards, evaluate={"every_point": True})
    assert [*task.submission(ByIntensity(), shards, CPU.device)] == [
        ("scan3.txt", "2\n6\n64\n" * 1000)
    ]


def test_metrics_by_hand(shards):
    tally = {"confusion": np.array([[6, 1, 1], [2, 2, 0], [0, 0, 0]])}
    expected = {"miou": (0.6 + 0.4 + 0) / 3, "mean_class_accuracy": 0.625, "accuracy": 8 / 12}
    assert task_for(shards).metrics(tally) == pytest.approx(expected)
    tally = {"confusion": np.array([[3, 1, 0], [0, 2, 0], [0, 0, 0]])}
    assert task_for(shards).metrics(tally)["miou"] == pytest.approx((3 / 4 + 2 / 3) / 2)


def test_class_weights_by_hand():
    counts = np.array([80, 10, 10])
    assert class_weights("cube_root", CLASSES, counts) == pytest.approx([1, 2, 2])
    assert class_weights("log", CLASSES, counts)[0] == pytest.approx(1 / 0.693147)
    assert class_weights({"b": 3}, CLASSES, counts) == [1, 3, 1]
    with pytest.raises(InputError, match="no class `d`"):
        class_weights({"d": 3}, CLASSES, counts)


def test_the_loss_is_torchs_weighted_mean(shards):
    task, model = task_for(shards, loss={"class_weights": {"b": 3}}), ByIntensity()
    batch = task.batch(shards, task.split(shards)[0][:2], [np.random.default_rng(0)] * 2)
    total, over = task.loss(model, batch)["cross_entropy"]
    peer = nn.CrossEntropyLoss(torch.tensor([1.0, 3, 1]), ignore_index=-1)
    assert (total / over).item() == pytest.approx(peer(model(batch.clouds), batch.labels).item())


@pytest.mark.parametrize(("count", "whole"), [(1, False), (10, True)])
def test_no_crop_reaches_a_validation_point(tmp_path, count, whole):
    shards = scans(tmp_path, ["train"] * count)
    task = task_for(shards)
    training, validation = (
        {
            (tile["name"], index)
            for scene in task._scenes(shards, split)
            for tile in scene.tiles
            for index in tile["index"]
        }
        for split in ("train", "validation")
    )
    assert not training & validation and len(training | validation) == 3000 * count
    assert len(validation) == (3000 if whole else pytest.approx(375, abs=2))


def test_validation_keeps_a_group_together(tmp_path):
    shards = scans(tmp_path, ["train"] * 6)
    held = task_for(shards, train={"validation": 0.34})._scenes(shards, "validation")
    assert len(held) == 2 and len({scene.tiles[0]["group"] for scene in held}) == 1


@pytest.mark.parametrize(("points", "crops"), [(60, 100), (4096, 32)])
def test_an_epoch_covers_the_scans_once_in_enough_crops(shards, points, crops):
    task = task_for(shards, {"voxel": 0.001, "points": points}, train={"validation": 0})
    assert len(task.split(shards)[0]) == crops


def test_each_fold_tests_on_one_group_and_trains_on_the_others(shards):
    task = task_for(shards, cross_validate=True, seeds=3, train={"validation": 0})
    for number in range(3):
        fold = task.with_facts(task.run_facts(shards, number))
        names = [{scene.name for scene in fold._scenes(shards, each)} for each in ("train", "test")]
        assert names == [{"scan0", "scan1", "scan2"} - {f"scan{number}"}, {f"scan{number}"}]
    with pytest.raises(InputError, match="seeds: must be 3"):
        task_for(shards, cross_validate=True)


def test_a_follow_up_cannot_test_on_what_its_parent_trained_on(shards):
    model, plain = ByIntensity(), task_for(shards)
    folds = task_for(shards, cross_validate=True, seeds=3)
    folds.inherit(model, model.state_dict(), folds.facts)
    for child, parent in [(plain, folds), (folds, plain)]:
        with pytest.raises(InputError, match="has trained on scans that this follow-up"):
            child.inherit(model, model.state_dict(), parent.facts)


def test_a_test_split_with_no_label_gets_no_score(tmp_path):
    shards = scans(tmp_path, ["train", "test"], blank=[1])
    with pytest.raises(InputError, match=r"No test point .* has a label, in scan1"):
        task_for(shards).test_samples(shards)


def test_the_picture_is_of_no_unlabelled_or_tiny_scan(tmp_path):
    shards = scans(tmp_path, ["train", "test", "test", "test"], [3000, 3000, 3, 3000], blank=[1])
    tally = scored(task := task_for(shards), shards)
    assert task.figures(tally)["prediction"].title == "scan3"
    assert tally["confusion"].sum() == 2 + 2700


def test_a_submission_needs_the_models_features(shards):
    task = task_for(shards).with_facts({"features": ["colour"]})
    with pytest.raises(InputError, match="needs `colour`"):
        next(task.submission(ByIntensity(), shards, CPU.device))


def test_a_budget_bounds_each_pass_and_changes_no_step(tmp_path, monkeypatch):
    shards, sizes = scans(tmp_path, ["train"] * 4, [300, 250, 100, 40]), []
    forward = ByIntensity.forward
    monkeypatch.setattr(
        ByIntensity, "forward", lambda *given: sizes.append(len(given[1].xyz)) or forward(*given)
    )

    def history(budget):
        sampling = {"voxel": 0.001, "points": 300, "passes": 1, "budget": budget}
        task = task_for(shards, sampling, train={"epochs": 2, "validation": 0}, loss={"lovasz": 1})
        [(run, _)] = TrainingJob(task, shards, None, tmp_path / str(budget), "")(
            CPU, lambda _: None
        )
        return [line.metrics[key] for line in run.history for key in ("loss", "gradient_norm")]

    assert history(None) == pytest.approx(history(350), rel=1e-4)
    assert sizes == [690, 690, 340, 350, 340, 350]


def test_an_input_that_the_dataset_lacks_is_named(shards):
    with pytest.raises(InputError, match=r"has no `intensty`\. Did you mean `intensity`"):
        task_for(shards, {"inputs": ["intensty"]})


def test_a_block_has_its_place_in_the_whole_scan(shards, tmp_path):
    class ByPlace(nn.Module):
        def forward(self, clouds):
            along, height = clouds.features[:, 0], clouds.features[:, 5]
            return 99 * torch.stack([0.5 - along, along - 0.5, 99 * (height - 15)], dim=1)

    xyz = np.random.default_rng(0).uniform(0, [200, 10, 0], (3000, 3))
    xyz[:, 2] = xyz[:, 0] / 10
    task, codes = task_for(shards, {"inputs": ["scan_position", "column"]}), np.zeros(3000)
    for block in blocks([Cloud(xyz + 1e6)], tmp_path, 5, most_points=600):
        for found in task.label(ByPlace(), block, "ramp", CPU.device, []):
            codes[found.rows] = found.codes
    expected = np.array(CODES)[np.digitize(xyz[:, 0], [100, 150])]
    assert (codes == expected).mean() > 0.98
