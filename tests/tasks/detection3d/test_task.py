import json
import os
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.distributed as dist
from numpy.testing import assert_allclose

import pointflow
from pointflow.config.params import parse_params
from pointflow.data.detection.samples import read_scene
from pointflow.data.formats import Cloud
from pointflow.errors import InputError
from pointflow.records import Results
from pointflow.stages.evaluate import evaluate
from pointflow.stages.train import train
from pointflow.training.scoring import score
from pointflow.training.stepping import Stepper
from pointflow.training.team import Team
from tests.detectors import (
    CASCADE,
    VOTENET,
    batch_of,
    entry,
    frames,
    frames_project,
    task_and_model,
)

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return frames(tmp_path_factory.mktemp("frames"))


def test_templates_are_the_medians_of_the_training_boxes(shards):
    task, _ = task_and_model(shards)
    chair, rows = task.classes.index("chair"), map(shards.__getitem__, shards.rows("train"))
    sizes = np.concatenate([row["boxes"][row["labels"] == chair, 3:6] for row in rows])
    assert_allclose(task.facts["templates"][chair], np.median(sizes, axis=0))
    assert min(task.facts["templates"][task.classes.index("toilet")]) > 0.1  # it has no example


def awkward_steps(rank, size, shards, folder):
    """Of four scenes, two have no box and one has its boxes far from any point."""
    if size > 1:
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.set_num_threads(1)
        dist.init_process_group("gloo", (folder / "meeting").as_uri(), rank=rank, world_size=size)
    task, model = task_and_model(shards, CASCADE, train={"sync_norm": True})
    team, rows = Team(rank, size, CPU), np.array_split([4, 5, 6, 7], size)[rank]
    stepper, batch = Stepper(task, model, team), batch_of(task, shards, rows)
    batch.truth.labels[rows < 6] = -1
    batch.truth.boxes[rows == 6, :, 0] += 50
    first = stepper.step([(batch, 0)])
    batch.truth.labels[:] = -1
    empty = stepper.step([(batch, 0)])
    assert all(each.isfinite() for each in [*first.values(), *empty.values()])
    assert empty["loss/vote"] == empty["loss/refined_box"] == 0 < empty["loss/objectness"]
    if team.leads:
        (folder / f"{size}.json").write_text(json.dumps({key: float(first[key]) for key in first}))


@pytest.mark.slow
def test_scenes_with_no_box_and_boxes_with_no_point_train_alike_on_two_workers(shards, tmp_path):
    awkward_steps(0, 1, shards, tmp_path)
    torch.multiprocessing.spawn(awkward_steps, (2, shards, tmp_path), 2)
    one, two = (json.loads((tmp_path / f"{size}.json").read_text()) for size in (1, 2))
    assert two == pytest.approx(one, rel=2e-3, abs=1e-5)


def test_scores_do_not_depend_on_the_evaluation_batch(shards):
    def scores(batch):
        task, model = task_and_model(shards, CASCADE, evaluate={"batch": batch})
        tally = score(task, model, shards, shards.rows("test"), Team(device=CPU), testing=True)
        return np.concatenate([each.scores for each in tally["matches/0"]], axis=1)

    assert_allclose(scores(1), scores(3), atol=1e-5)


def test_a_cascade_with_images_is_refused_on_scannet():
    params = {
        "datasets": {"frames": {"format": "scannet_boxes", "path": "scans"}},
        "experiments": {"e": entry(CASCADE)},
    }
    with pytest.raises(InputError, match=r"experiments\.e\.model\.cascade: needs an image"):
        parse_params(params)


def test_a_follow_up_with_other_classes_keeps_the_backbone_and_takes_its_own_templates(shards):
    task, parent = task_and_model(shards)
    task = task.with_facts({"classes": ["crate"], "templates": [[1.0, 2.0, 3.0]]})
    model = task.build_model()
    task.inherit(model, parent.state_dict(), {"classes": shards.manifest.classes})
    assert model.head.templates.tolist() == [[1, 2, 3]]
    assert torch.equal(model.voting.layers[1].weight, parent.voting.layers[1].weight)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    briefly = {"epochs": 2, "batch": 4}
    project = frames_project(
        tmp_path_factory.mktemp("trained"),
        votenet=entry(VOTENET, train=briefly, seeds=2, evaluate={"repeats": 3}),
        cascade=entry(CASCADE, train={"epochs": 0}),
    )
    for name in project.params.experiments:
        train(project, name)
        evaluate(project, name)
    return project


@pytest.mark.slow
def test_best_mean_and_deviation_are_over_every_evaluation_of_every_seed(trained):
    results = Results.read(trained.runs / "votenet")
    values = [each["ar25"] for seed in results.seeds for each in seed.evaluations]
    assert len(values) == 6 and len(set(values)) > 1
    shown = json.loads((trained.runs / "votenet/metrics.json").read_text())
    found = [shown["best"]["ar25"], shown["ar25"], shown["deviation"]["ar25"]]
    assert_allclose(found, [max(values), np.mean(values), np.std(values, ddof=1)])


@pytest.mark.slow
def test_a_single_evaluation_has_no_best_and_untrained_weights_can_be_scored(trained):
    shown = json.loads((trained.runs / "cascade/metrics.json").read_text())
    assert "best" not in shown and shown["train_samples_per_s"] == 0 < shown["image_miou"]
    assert "Segmentation" in (trained.runs / "cascade/figures/on_images.svg").read_text()


@pytest.mark.slow
def test_a_cloud_far_from_the_origin_gives_its_frames_boxes(trained, shards):
    model, frame = pointflow.load(trained.model("votenet")), read_scene(shards[0])
    expected = model.predict(frame, confidence=0)
    xyz = frame.points(np.flatnonzero(frame.depth)) + np.array([0, 6e6, 0])
    found = model.predict(Cloud(np.r_[xyz, [[np.nan] * 3]]), confidence=0)
    assert found.labels == expected.labels != []
    assert_allclose(found.boxes - np.eye(7)[1] * 6e6, expected.boxes, atol=1e-3)
    with pytest.raises(InputError, match="no depth reading"):
        model.predict(replace(frame, depth=0 * frame.depth))


@pytest.mark.slow
def test_the_cascade_predicts_from_a_frames_folder_and_refuses_a_bare_cloud(trained):
    model = pointflow.load(trained.model("cascade"))
    folder = next(trained.root.glob("data/raw/frames/**/depth")).parent
    found = model.predict(folder, confidence=0)
    assert len(found.labels) and (np.diff(found.confidence) <= 0).all()
    with pytest.raises(InputError, match="also needs its image"):
        model.predict(Cloud(np.eye(3)))
