"""A model with one more input, or with its classes in another order, computes what it did."""

import pytest
import torch

from pointflow.config.tasks import parse_experiment
from pointflow.data.clouds import Clouds
from pointflow.errors import InputError
from pointflow.tasks.labelling import logits_and_penalty
from tests.projects import TINY_MODELS

SEGMENTERS = [
    TINY_MODELS["pointnet"] | {"transforms": True, "summary_widths": [8], "decoder": [8]},
    {
        "name": "pointnet2",
        "widths": [[8], [8]],
        "decoder": [[8], [8]],
        "input_skip": True,
        "head": [8],
    },
    {"name": "point_transformer", "widths": [8, 16]},
    {"name": "stratified_transformer", "widths": [16, 32], "depths": [0, 1]},
    {"name": "point_transformer_v3", "widths": [16, 16], "depths": [1, 1]},
]


def task_for(model, task, epochs=1, **facts):
    entry = {"dataset": "d", "task": task, "model": model, "train": {"epochs": epochs}}
    experiment = parse_experiment(entry | {"start_from": "theirs"}, "e")
    return experiment.implementation.load()(experiment, facts)


def segmenter(model, classes, inputs, width, **more):
    facts = {"classes": classes, "inputs": inputs, "input_width": width, "voxel": 0.1}
    return task_for(model, "segmentation", **facts, data=str(inputs), **more)


def outputs(parent, child, features, child_features):
    torch.manual_seed(0)
    old, new = parent.build_model().eval(), child.build_model().eval()
    with torch.no_grad():
        for weight in old.parameters():
            weight += 0.1 * torch.randn_like(weight)
    child.inherit(new, old.state_dict(), parent.facts)
    xyz, offsets, seeds = torch.rand(200, 3), torch.tensor([0, 200]), torch.tensor([0])
    with torch.no_grad():
        return [
            logits_and_penalty(model, Clouds(xyz, each, offsets, seeds))[0]
            for model, each in ((old, features), (new, child_features))
        ]


@pytest.mark.parametrize("model", SEGMENTERS, ids=lambda model: model["name"])
def test_a_segmenter_keeps_inputs_and_classes_by_name(model):
    parent = segmenter(model, ["ground", "roof", "tree"], ["intensity", "height", "offset"], 5)
    inputs = ["offset", "colour", "height", "intensity"]
    child = segmenter(model, ["Tree", "car", "ground", "pole"], inputs, 8)
    values = torch.randn(200, 8, generator=torch.Generator().manual_seed(0))
    old, new = outputs(parent, child, values[:, [7, 6, 0, 1, 2]], values)
    torch.testing.assert_close(new[:, [2, 0]], old[:, [0, 2]], atol=1e-4, rtol=1e-4)
    assert new[:, 1].std() > 0


@pytest.mark.parametrize("model", SEGMENTERS[1:], ids=lambda model: model["name"])
def test_a_dropped_input_counts_as_its_mean(model):
    parent = segmenter(model, ["a", "b"], ["intensity", "height"], 2)
    child = segmenter(model, ["a", "b"], ["height"], 1)
    height = torch.randn(200, 1, generator=torch.Generator().manual_seed(0))
    old, new = outputs(parent, child, torch.cat([0 * height, height], dim=1), height)
    torch.testing.assert_close(new, old, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", TINY_MODELS)
def test_a_classifier_can_gain_normals(name):
    model, classes = TINY_MODELS[name], ["a", "b"]
    parent = task_for(model, "classification", classes=classes, features=[], feature_width=0)
    child = task_for(model, "classification", classes=classes, features=["normal"], feature_width=3)
    old, new = outputs(parent, child, torch.empty(200, 0), torch.ones(200, 3))
    torch.testing.assert_close(new, old, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("classes", "more", "message"),
    [
        (["a", "c"], {}, "theirs has not learnt `c`"),
        (["a", "b"], {"signed_colour": True}, "theirs needs the input `colour`"),
    ],
)
def test_with_no_epochs_nothing_can_be_learnt_anew(classes, more, message):
    parent = segmenter(SEGMENTERS[2], ["a", "b"], ["colour"], 3)
    child = segmenter(SEGMENTERS[2], classes, ["colour"], 3, epochs=0, **more)
    child.facts["data"] = "other"
    with pytest.raises(InputError, match=message):
        child.inherit(child.build_model(), parent.build_model().state_dict(), parent.facts)
