import math

import numpy as np
import pytest
import torch

from pointflow.config.tasks import parse_experiment
from pointflow.data.shards import Shards
from pointflow.errors import InputError
from pointflow.tasks.classification import Classification
from tests.projects import TINY_MODELS, experiment

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def shards(ingested):
    return Shards(ingested / "data/shards/furniture")


def task_for(shards, facts=(), **keys):
    settings = parse_experiment(experiment(**keys), "e")
    return Classification(settings, Classification.prepare(settings, shards) | dict(facts))


def test_metrics_by_hand_leave_out_an_absent_class(shards):
    task = task_for(shards, {"classes": ["a", "b", "c"]})
    tally = {"confusion": np.array([[8, 0, 2], [1, 1, 0], [0, 0, 0]])}
    assert task.metrics(tally) == {"accuracy": 9 / 12, "mean_class_accuracy": (0.8 + 0.5) / 2}
    assert list(task.per_class(tally)) == ["a", "b"]


def test_validation_comes_from_training_and_ignores_the_seed(shards):
    training, validation = task_for(shards).split(shards)
    assert sorted([*training, *validation]) == shards.rows("train").tolist()
    assert sorted(shards.column("label")[validation]) == list(range(9))
    assert task_for(shards, train={"seed": 5}).split(shards)[1].tolist() == validation.tolist()


def test_an_undecided_model_loses_the_log_of_the_class_count(shards):
    task = task_for(shards)
    batch = task.batch(shards, np.arange(3), np.random.default_rng(0).spawn(3))
    [term] = task.loss(lambda clouds: torch.zeros(len(clouds), 9), batch).values()
    assert (term.total.item(), term.over) == (pytest.approx(3 * math.log(9)), 3)


def test_votes_are_averaged_only_when_testing(shards):
    task, first_bed = task_for(shards, evaluate={"votes": 3}), np.array([0])

    def predicted(testing):
        answers = iter([2 * torch.eye(9)[:1], 1.5 * torch.eye(9)[4:5], 1.5 * torch.eye(9)[4:5]])
        tally = task.tally(lambda _: next(answers), shards, first_bed, CPU, testing)
        return tally["confusion"][0].argmax()

    assert (predicted(testing=False), predicted(testing=True)) == (0, 4)


def test_calibration_finds_how_overconfident_a_model_is(shards):
    # Right on three beds of four, where its logits, halved, say exactly that.
    logits = 2 * torch.tensor([0.75, 0.25] + [1e-30] * 7).log()
    task, samples = task_for(shards), np.array([0, 1, 2, 11])
    tally = task.tally(lambda _: logits.expand(4, 9), shards, samples, CPU, testing=False)
    assert task.calibrate(tally) == {"temperature": pytest.approx(2)}


@pytest.mark.parametrize("classes", [list("abcdefghi"), list("ab")])
def test_other_classes_restart_only_the_last_layer(shards, classes):
    parent, child = task_for(shards), task_for(shards, {"classes": classes})
    weights = {key: value + 1 for key, value in parent.build_model().state_dict().items()}
    model = child.build_model()
    child.inherit(model, weights, parent.facts)
    fresh = [key for key, value in model.state_dict().items() if not value.equal(weights[key])]
    assert fresh == ["head.logits.weight", "head.logits.bias"]


def test_a_parent_of_another_shape_is_refused(shards):
    parent, child = (
        task_for(shards),
        task_for(shards, model=TINY_MODELS["pointnet"] | {"head": [9]}),
    )
    with pytest.raises(InputError, match=r"do not fit this model, at head\."):
        child.inherit(child.build_model(), parent.build_model().state_dict(), parent.facts)


def test_classes_that_are_left_out_are_neither_trained_on_nor_scored(shards):
    task = task_for(shards, leave_out=["Beds", "chair"])
    rows = np.concatenate([*task.split(shards), task.test_samples(shards)])
    assert np.bincount(shards.column("label")[rows]).tolist() == [0, 11, 11, 11, 0, 11, 11, 11, 11]
    first_desk = np.array([5 * 11])
    assert task.batch(shards, first_desk, np.random.default_rng(0).spawn(1)).labels.tolist() == [3]
    with pytest.raises(InputError, match="Did you mean `sofa`"):
        task_for(shards, leave_out=["sopha"])
