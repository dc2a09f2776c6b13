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


def test_scores_do_not_depend_on_batch_mates_with_larger_images(shards, monkeypatch):
    def with_the_last_enlarged(row):
        frame = read_scene(row)
        if row["name"] != shards[shards.rows("test")[-1]]["name"]:
            return frame
        larger = replace(frame, depth=np.pad(frame.depth, (0, 16)))
        vars(larger)["colour"] = np.pad(frame.colour, [(0, 16), (0, 16), (0, 0)])
        return larger

    monkeypatch.setattr("pointflow.tasks.detection3d.task.read_scene", with_the_last_enlarged)

    def scores(batch):
        task, model = task_and_model(shards, CASCADE, evaluate={"batch": batch})
        tally = score(task, model, shards, shards.rows("test"), Team(device=CPU), testing=True)
        return np.concatenate([each.scores for each in tally["matches/0"]], axis=1)

    assert_allclose(scores(1), scores(4), atol=1e-6)


def test_a_cascade_with_images_is_refused_on_scannet():
    params = {
        "datasets": {"frames": {"format": "scannet_boxes", "path": "scans"}},
        "experiments": {"e": entry(CASCADE)},
    }
    with pytest.raises(InputError, match=r"experiments\.e\.model\.cascade: needs an image"):
        parse_params(params)


def follow_up(**keys):
    params = {
        "datasets": {"frames": {"format": "sunrgbd", "path": "raw"}},
        "experiments": {"e": entry(CASCADE, seeds=2)},
        "followups": {"f": {"from": "e", "dataset": "frames", **keys}},
    }
    return parse_params(params).experiments["f"]


def test_a_follow_up_keeps_its_parents_sampling_and_the_siblings_of_a_nested_key():
    changed = follow_up(model={"map": {"points": 16}}, sampling={"image_side": 32})
    assert changed.model["map"] == {"proposals": 4, "points": 16}
    assert (changed.sampling.points, changed.sampling.image_side) == (256, 32)


def test_a_follow_up_with_no_epochs_cannot_claim_more_trainings():
    assert follow_up(seeds=2, train={"epochs": 0}).all_seeds == [0, 1]
    with pytest.raises(InputError, match=r"followups\.f\.seeds: .* of e: \[0, 1\]"):
        follow_up(seeds=3, train={"epochs": 0})


@torch.no_grad()
def test_a_follow_up_with_its_classes_in_another_order_finds_the_same(shards):
    task, parent = task_and_model(shards, CASCADE)
    batch = batch_of(task, shards)
    parent(batch)  # for running statistics that differ between classes
    task = task.with_facts({key: task.facts[key][::-1] for key in ("classes", "templates")})
    task.inherit(model := task.build_model(), parent.state_dict(), {"classes": task.classes[::-1]})
    expected, found = parent.eval()(batch).detections, model.eval()(batch).detections
    assert_allclose(found.boxes, expected.boxes, atol=1e-4)
    assert_allclose(found.probabilities.flip(2), expected.probabilities, atol=1e-4)


@torch.no_grad()
def test_a_follow_up_that_gains_colour_starts_by_finding_the_same(shards):
    task, parent = task_and_model(shards)
    coloured, model = task_and_model(shards, sampling={"points": 256, "colour": True})
    coloured.inherit(model, parent.state_dict(), task.facts)
    expected = parent.eval()(batch_of(task, shards)).detections
    assert_allclose(model.eval()(batch_of(coloured, shards)).detections.boxes, expected.boxes, 1e-4)


def test_a_new_class_starts_afresh_with_its_own_template_and_must_be_trained(shards):
    task, parent = task_and_model(shards, CASCADE)
    known, new = (
        {"classes": task.classes},
        {"classes": ["crate", "Bed"], "templates": [[1, 2, 3]] * 2},
    )
    model = task.with_facts(new).build_model()
    task.with_facts(new).inherit(model, parent.state_dict(), known)
    assert_allclose(model.votenet.head.templates, [[1, 2, 3], task.facts["templates"][0]])
    stems = (next(each.segmenter.parameters())[:, :13] for each in (model, parent))
    assert torch.equal(*stems)
    untrained, _ = task_and_model(shards, CASCADE, train={"epochs": 0})
    with pytest.raises(InputError, match="has not learnt `crate`"):
        untrained.with_facts(new).inherit(model, parent.state_dict(), known)


@pytest.mark.parametrize("settings", [VOTENET, CASCADE], ids=lambda each: each["name"])
def test_a_detector_learns_the_frames_that_it_trains_on(shards, settings):
    wider = settings | {
        "levels": [
            {"centres": 256, "radius": 0.4, "neighbours": 8, "widths": [32]},
            {"centres": 64, "radius": 1.0, "neighbours": 16, "widths": [64]},
        ],
        "decoder": [[64]],
        "clusters": {"centres": 96, "widths": [64]},
        "head": [64],
    }
    still = {"mirror": "none", "rotate": 0, "scale": [1, 1], "colour": False}
    task, model = task_and_model(shards, wider, sampling={"points": 1024}, augment=still)
    stepper, rows = Stepper(task, model, Team(device=CPU)), np.array([4, 5])

    def map25():
        return task.metrics(score(task, model, shards, rows, stepper.team, testing=False))["map25"]

    assert map25() < 0.2
    model.train()
    for step in range(200):
        stepper.optimiser.param_groups[0]["lr"] = 0.01 * (1 - step / 200)
        stepper.step([(task.batch(shards, rows, np.random.default_rng(step).spawn(2)), step)])
    assert map25() > 0.5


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
    assert "best" not in shown and shown["train_samples_per_s"] == 0 and "image_miou" in shown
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
    holed = replace(frame, depth=np.where(frame.depth > 0, frame.depth, np.nan))
    assert_allclose(model.predict(holed, confidence=0).boxes, expected.boxes)
    with pytest.raises(InputError, match="Convert it to metres"):
        model.predict(Cloud(1000 * xyz))
    with pytest.raises(InputError, match="from 0 to 1, not 50"):
        model.predict(frame, confidence=50)


@pytest.mark.slow
def test_the_cascade_predicts_from_a_frames_folder_and_refuses_a_bare_cloud(trained):
    model = pointflow.load(trained.model("cascade"))
    folder = next(trained.root.glob("data/raw/frames/**/depth")).parent
    found = model.predict(folder, confidence=0)
    assert len(found.labels) and (np.diff(found.confidence) <= 0).all()
    with pytest.raises(InputError, match="also needs its image"):
        model.predict(Cloud(np.eye(3)))
