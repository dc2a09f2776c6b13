from math import log, pi

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from pointflow.config.detection3d import DetectionLoss
from pointflow.data.datasets.sunrgbd import SunRgbd
from pointflow.data.detection.batches import Views
from pointflow.models.detector import Proposals, Refinement, Segmentation, Votes
from pointflow.tasks.detection3d.cascade_loss import (
    pixel_labels,
    refinement_loss,
    segmentation_loss,
)
from pointflow.tasks.detection3d.votenet_loss import vote_targets, votenet_loss
from tests.detectors import cube, truth_of


def targets_of(points, truth):
    xyz = torch.as_tensor(points, dtype=torch.float32)[None]
    targets, voting = vote_targets(xyz, torch.arange(xyz.shape[1])[None], truth)
    return targets[0], voting[0]


@pytest.mark.parametrize("name", ["000001", "000002"])
def test_real_frames_give_votenets_own_vote_targets(real_data, name):
    dataset = SunRgbd(real_data / "sunrgbd/sunrgbd_trainval")
    source = next(each for each in dataset.survey().sources if each.name == name)
    [row] = [each for each in dataset.rows(source) if isinstance(each, dict)]
    prepared = real_data / "sunrgbd/votenet_prepared"
    points = torch.tensor(np.load(prepared / f"{name}_pc.npz")["pc"][:, :3]).float()
    expected = torch.tensor(np.load(prepared / f"{name}_votes.npz")["point_votes"]).float()

    truth = truth_of(list(zip(row["labels"].tolist(), row["boxes"].tolist(), strict=True)))
    targets, voting = targets_of(points, truth)
    assert torch.equal(voting, expected[:, 0] > 0)
    assert_close(
        (targets - points[:, None])[voting].flatten(1), expected[voting, 1:], atol=1e-5, rtol=0
    )


def test_a_point_in_several_boxes_may_vote_for_the_first_the_second_and_the_last():
    # Boxes from -1 to 1, 0 to 2, 0.2 to 2.2 and 0.4 to 2.4.
    truth = truth_of([(0, cube(x, side=2)) for x in (0, 1, 1.2, 1.4)])
    targets, voting = targets_of([[x, 0, 0] for x in (-0.5, 0.1, 0.3, 0.5, 2.3, 3)], truth)
    assert voting.tolist() == [True] * 5 + [False]
    expected = [[0, 0, 0], [0, 1, 0], [0, 1, 1.2], [0, 1, 1.4], [1.4, 1.4, 1.4]]
    assert_close(targets[:5, :, 0], torch.tensor(expected))


def test_padding_holds_no_point_not_even_at_the_origin():
    assert not targets_of([[0, 0, 0]], truth_of([]))[1].any()


def test_a_point_of_an_instance_votes_for_the_middle_of_its_sampled_points():
    truth = truth_of([(0, cube(9)), (0, cube(9))])._replace(
        instance=torch.tensor([[1, 1, -1, 1, 0]])
    )
    targets, voting = targets_of([[x, 0, 0] for x in (1, 2, 50, 7, -3)], truth)
    assert targets[voting][:, 0, 0].tolist() == [4, 4, 4, -3]


def along_x(*values):
    return torch.tensor([[[x, 0.0, 0.0] for x in values]])


def losses(truth):
    """Clusters at 0.1, 0.5 and 3, with even logits, no residuals and templates of side 2."""
    zeros, clusters = torch.zeros(1, 3, 4), along_x(0.1, 0.5, 3)
    centres = along_x(0.2, 0.1, 3).requires_grad_()
    sizes = torch.zeros(1, 3, 4, 3)
    proposals = Proposals(
        clusters,
        zeros[..., :2],
        centres,
        zeros,
        zeros,
        zeros,
        sizes,
        zeros,
        torch.full((4, 3), 2.0),
    )
    votes = Votes(torch.tensor([[0, 1]]), along_x(0.25, 9))
    terms = votenet_loss(votes, proposals, along_x(0.4, 5), truth, DetectionLoss())
    sum(term.total for term in terms.values()).backward()
    assert centres.grad.isfinite().all()
    return {
        name: (pytest.approx(term.total.item(), abs=1e-5), int(term.over))
        for name, term in terms.items()
    }


def test_each_term_has_its_weight_and_its_count():
    assert losses(truth_of([(1, cube(yaw=pi / 8))])) == {
        "vote": (10 * 0.25, 1),
        "objectness": (5 * (0.8 + 0.2) * log(2), 2),
        "centre": (10 * 0.2**2, 1),
        "coverage": (10 * 0.1**2, 1),
        "heading_bin": (log(4), 1),
        "heading": (10 * 0.5**2 / 2, 1),
        "size_template": (log(4), 1),
        "size": (10 * 0.5**2 / 2, 1),
        "class": (log(4), 1),
    }


def test_a_scene_with_no_box_has_only_negatives_even_near_the_origin():
    terms = losses(truth_of([]))
    assert terms.pop("objectness") == (5 * 3 * 0.2 * log(2), 3)
    assert all(term == (0, 0) for term in terms.values())


def test_a_pixel_takes_its_smallest_box_and_one_with_no_depth_is_ignored():
    # The pixels look along x, from the origin.
    rays = torch.tensor([[[0.0, 0, 1], [0, 0, 0], [0, 0, 0]]])
    views = Views(None, torch.tensor([[[0.1, 0.9, 3, 0, -1]]]), rays, None)
    truth = truth_of([(1, cube(side=2)), (0, cube())])
    assert pixel_labels(views, truth).tolist() == [[[1, 2, 0, -1, -1]]]


def test_each_head_is_scored_on_the_labelled_pixels_with_its_weight():
    main, auxiliary = torch.tensor([[0, log(3)], [0, 0]])[:, None, :, None, None]
    views, labels = Views(None, torch.ones(1, 1, 3), None, None), torch.tensor([[[1, 0, -1]]])
    segmentation = Segmentation(main, auxiliary, None)
    terms = segmentation_loss("s", segmentation, views, labels, DetectionLoss(segmentation=2))
    assert {name: (float(total), int(over)) for name, (total, over) in terms.items()} == {
        "s": (pytest.approx(-2 * log(0.75 * 0.25)), 2),
        "s_auxiliary": (pytest.approx(2 * 0.4 * 2 * log(2)), 2),
    }


def test_only_filled_positives_learn_a_box_and_the_iou_target_is_the_refined_boxs():
    proposals = torch.tensor([[cube(0.5), cube(5), cube(0.5)]])
    residuals, logits = torch.zeros(1, 3, 7), torch.full((1, 3), log(3))  # an IoU of 0.75
    residuals[..., 0] = -0.25
    filled = torch.tensor([[True, True, False]])
    refinement = Refinement(proposals, filled, residuals, torch.zeros(1, 3, 2), logits, 0.25)
    terms = refinement_loss(refinement, truth_of([(1, cube())]), DetectionLoss())
    reached = 0.75 / 1.25
    assert {name: (float(total), int(over)) for name, (total, over) in terms.items()} == {
        "refined_box": (pytest.approx(20 * 0.25**2 / 2 / 3), 1),
        "refined_class": (pytest.approx(log(2)), 1),
        "refined_iou": (pytest.approx(-reached * log(0.75) - (2 - reached) * log(0.25)), 2),
    }
