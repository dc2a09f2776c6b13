from math import e, pi

import pytest
import timm
import torch
from torch.testing import assert_close

from pointflow.config.votenet import ImageSettings, MapSettings, RefinerSettings
from pointflow.data.detection.batches import Views
from pointflow.errors import InputError
from pointflow.models.boxes import Detections
from pointflow.models.detector import Refinement
from pointflow.models.mtc_rcnn import MtcRcnn, deeplab
from pointflow.models.mtc_rcnn.cascade import _combined
from pointflow.models.mtc_rcnn.refiner import (
    Refiner,
    balanced_choice,
    refined_boxes,
    residuals_between,
)
from pointflow.models.mtc_rcnn.transfer import at_pixels, at_points, box_geometry, proposal_map
from tests.detectors import CASCADE, batch_of, cube, frames, task_and_model, truth_of


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return frames(tmp_path_factory.mktemp("frames"))


def test_the_inputs_have_the_papers_widths_and_the_maps_its_strides():
    model = MtcRcnn(10, 1, [[1, 1, 1]] * 10)
    assert (model.painter.resnet.conv1.in_channels, model.segmenter.resnet.conv1.in_channels) == (
        4,
        23,
    )
    assert model.votenet.backbone.levels[0].layers[0].in_features == 3 + 1 + 10
    assert model.refiner.norm.num_features == 19
    maps = model.painter(torch.randn(1, 4, 32, 48), torch.tensor([0]))
    assert [each.shape[1:] for each in maps] == [(11, 8, 12), (11, 4, 6), (128, 8, 12)]


def test_a_pretrained_network_first_sees_only_colour(monkeypatch):
    published = timm.create_model("test_resnet", features_only=True, output_stride=8).eval()
    monkeypatch.setattr(deeplab, "imagenet_weights", lambda *_: published.state_dict())
    network = deeplab.DeepLab(9, 2, ImageSettings(backbone="test_resnet"), 0).eval()
    network.load_pretrained()
    images = torch.randn(1, 9, 32, 32)
    assert_close(network.resnet(images)[-1], published(images[:, :3])[-1])


def test_an_unknown_backbone_is_named(shards):
    with pytest.raises(InputError, match=r"model\.image\.backbone: timm has no `resnet81`"):
        task_and_model(shards, CASCADE | {"image": {"backbone": "resnet81"}})


def test_geometry_is_measured_along_the_heading():
    found = box_geometry(torch.tensor([0.5, 3, 1]), torch.tensor([1, 1, 0, 2, 4, 6, pi / 2]))
    assert_close(found, torch.tensor([2, 0.5, 1, -1, 1.5, 2, 3, 2.5, 4]))


def test_the_most_confident_box_paints_a_pixel_and_the_others_stay_zero():
    # The first point is in both boxes, the second in the larger, the third in a doubtful one.
    xyz = torch.tensor([[[0.25, 0, 0], [0.75, 0, 0], [5, 0, 0]]]).expand(2, 3, 3)
    views = Views(
        None, torch.zeros(2, 2, 3), None, torch.tensor([[[2, 0], [0, 1], [1, 1]]]).expand(2, 3, 2)
    )
    boxes = torch.tensor([[cube(side=2), cube(), cube(5)]]).expand(2, 3, 7)
    confidence = torch.tensor([[0.6, 0.9, 0.01], [0.9, 0.6, 0.01]])
    found = Detections(boxes, confidence, torch.eye(2)[[0, 1, 0]].expand(2, 3, 2))
    expected = torch.zeros(2, 11, 2, 3)
    expected[0, :, 0, 2] = torch.tensor([0.25, 0, 0, 0.25, 0.5, 0.5, 0.75, 0.5, 0.5, 0, 1])
    expected[1, :, 0, 2] = torch.tensor([0.25, 0, 0, 0.75, 1, 1, 1.25, 1, 1, 1, 0])
    expected[:, :, 1, 0] = torch.tensor([0.75, 0, 0, 0.25, 1, 1, 1.75, 1, 1, 1, 0])
    assert_close(proposal_map(found, xyz, views, MapSettings(points=4)), expected)


def test_a_point_reads_what_upsampling_puts_at_its_pixel():
    pixels = torch.cartesian_prod(torch.arange(24), torch.arange(16))[None]
    views, maps = Views(None, torch.zeros(1, 16, 24), None, pixels), torch.randn(1, 5, 2, 3)
    assert_close(at_points(maps, views), at_pixels(maps, views).mT.flatten(2))


def test_residuals_are_on_the_proposals_axes_and_never_turn_it_round():
    proposal = torch.tensor([[[1, 1, 0, 2, 4, 1, pi / 2]]])
    target = torch.tensor([[[0, 2, 1, 2 * e, 4, 1, 0.1 - pi / 2]]])
    residuals = residuals_between(proposal, target)
    assert_close(residuals, torch.tensor([[[0.5, 0.25, 1, 1, 0, 0, 0.1]]]))
    refinement = Refinement(proposal, torch.tensor([[True]]), residuals, None, None, 0)
    assert_close(refined_boxes(refinement), target + torch.eye(7)[6] * pi)
    assert_close(refined_boxes(refinement._replace(filled=torch.tensor([[False]]))), proposal)


def test_the_refiner_sees_the_points_within_its_margin():
    refiner = Refiner(0, 2, RefinerSettings(points=4, widths=[8], trunk=[8]), upright=False)
    boxes = torch.tensor([[cube(0.69), cube(0.71), cube(9)]])
    refinement = refiner(boxes, torch.zeros(1, 3, 3), torch.zeros(3, 0))
    assert refinement.filled.tolist() == [[True, False, False]]
    assert refinement.class_logits.isfinite().all()


@pytest.mark.parametrize(("positives", "chosen"), [(0, 0), (3, 3), (12, 4), (18, 6)])
def test_at_most_half_of_the_refined_are_positive_while_negatives_last(positives, chosen):
    boxes = torch.tensor([[cube(n / 100 if n < positives else 5 + n) for n in range(20)]] * 2)
    truth = truth_of([(0, cube())], [(0, cube())])
    picked = balanced_choice(boxes, truth, torch.tensor([1, 2]), RefinerSettings(proposals=8))[
        ..., 0
    ]
    assert (picked < 1).sum(dim=1).tolist() == [chosen, chosen]
    assert len(picked[0].unique()) == 8 and not torch.equal(*picked)


def reached_by(shards, prefixes, **settings):
    """The parts whose weights those terms of the loss move."""
    task, model = task_and_model(shards, CASCADE | settings)
    terms = task.loss(model, batch_of(task, shards))
    sum(term.total for name, term in terms.items() if name.startswith(prefixes)).backward()
    moved = [
        name for name, each in model.named_parameters() if each.grad is not None and each.grad.any()
    ]
    return {".".join(name.split(".")[:depth]) for name in moved for depth in (1, 2)}


def test_the_3d_losses_reach_the_image_networks_through_the_auxiliary_head(shards):
    refining = reached_by(shards, "refined")
    assert {"segmenter.resnet", "segmenter.auxiliary"} <= refining
    assert not {"segmenter.main", "votenet", "painter"} & refining
    assert {"painter.resnet", "painter.auxiliary"} <= reached_by(shards, "vote")


def test_the_ablations_change_which_maps_the_refiner_reads(shards):
    heads = {"segmenter.main", "segmenter.auxiliary", "segmenter.decoder"}
    assert reached_by(shards, "refined", train_head="main") & heads == heads - {
        "segmenter.auxiliary"
    }
    assert reached_by(shards, "refined", train_head="both") >= heads
    assert reached_by(shards, "refined", fuse="features", map=False) & heads == {
        "segmenter.decoder"
    }


@pytest.mark.parametrize(
    ("cascade", "parts"),
    [
        ("3d", ["votenet"]),
        ("2d-3d", ["painter", "votenet"]),
        ("3D-3D", ["votenet", "refiner"]),
        ("3d-2d-3d", ["votenet", "segmenter", "refiner"]),
        ("2d-3d-2d-3d", ["painter", "votenet", "segmenter", "refiner"]),
    ],
)
def test_a_cascade_has_the_parts_that_it_names_and_trains_them_all(shards, cascade, parts):
    task, model = task_and_model(shards, CASCADE | {"cascade": cascade})
    sum(term.total for term in task.loss(model, batch_of(task, shards)).values()).backward()
    assert [name for name, _ in model.named_children()] == parts
    assert all(each.grad is not None for each in model.parameters())


@torch.no_grad()
def test_each_round_refines_the_last_ones_boxes_and_the_test_reads_both_heads(shards):
    def found(**settings):
        task, model = task_and_model(shards, CASCADE | settings)
        model.refiner.heads[0][-1].weight.normal_(std=0.02)
        rounds = []
        model.refiner.register_forward_hook(lambda _, given, output: rounds.append(output))
        return model.eval()(batch_of(task, shards)).detections, rounds

    final, (first, second, third) = found(rounds=3)
    assert not torch.equal(first.proposals, second.proposals)
    assert_close([second.proposals, final.boxes], [refined_boxes(first), refined_boxes(third)])
    assert not torch.equal(final.confidence, found(rounds=3, test_head="auxiliary")[0].confidence)


@torch.no_grad()
def test_each_round_maps_the_last_ones_boxes(shards):
    task, model = task_and_model(shards, CASCADE)
    model.refiner.heads[0][-1].weight.normal_(std=0.02)
    seen = []
    model.segmenter.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    model.eval()(batch_of(task, shards))
    assert torch.equal(seen[0][:, :4], seen[1][:, :4]) and not torch.equal(*seen)


@torch.no_grad()
def test_points_are_painted_by_the_auxiliary_head_at_test_time_too_without_background(shards):
    task, model = task_and_model(shards, CASCADE)
    for head, odds in [
        (model.painter.main, [40.0] + [1] * 10),
        (model.painter.auxiliary, [1.0] + [1] * 9 + [10]),
    ]:
        head.logits.weight.zero_()
        head.logits.bias.copy_(torch.tensor(odds).log())
    seen = []
    model.votenet.register_forward_pre_hook(lambda _, given: seen.append(given[0].clouds.features))
    model.eval()(batch_of(task, shards))
    assert_close(seen[0][0, 1:], torch.tensor([0.05] * 9 + [0.5]))


def test_the_stages_opinions_are_averaged_except_in_an_empty_box():
    boxes, filled = torch.tensor([[cube(), cube()]]), torch.tensor([[True, False]])
    first = Detections(boxes, torch.full((1, 2), 0.8), torch.tensor([[[1.0, 0]] * 2]))
    odds = torch.full((1, 2), 0.25).log()  # an IoU of 0.2
    found = _combined(first, Refinement(boxes, filled, 0 * boxes, torch.zeros(1, 2, 2), odds, 0))
    assert_close(found.confidence, torch.tensor([[0.4, 0.8]]))
    assert found.probabilities.tolist() == [[[0.75, 0.25], [1, 0]]]
