from math import pi

import pytest
import torch
from torch.testing import assert_close

from pointflow.config.detection3d import DetectionEvaluation
from pointflow.config.votenet import Balls
from pointflow.models.boxes import Detections, pick, wrapped
from pointflow.models.detector import Proposals
from pointflow.models.levels import Level
from pointflow.models.votenet import VoteNet
from pointflow.models.votenet.backbone import BallPooling
from pointflow.models.votenet.coding import decode, encode_heading
from pointflow.ops import fused
from tests.detectors import CASCADE, VOTENET, batch_of, cube, frames, task_and_model


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return frames(tmp_path_factory.mktemp("frames"))


def count(module):
    return sum(each.numel() for each in module.parameters())


def test_the_parameters_are_the_official_networks():
    model = VoteNet(10, 1, [[1, 1, 1]] * 10)
    assert (count(model.backbone), count(model.voting), count(model)) == (641_920, 199_171, 951_506)
    assert sum(VoteNet(18, 1, [[1, 1, 1]] * 18, upright=True).head.parts) == 97


def test_a_heading_is_its_nearest_bin_and_a_residual_in_half_bins():
    bins, residuals = encode_heading(torch.tensor([1.6956, -0.1, -pi / 2]), 12)
    assert bins.tolist() == [3, 0, 9]
    assert_close(residuals, torch.tensor([0.477, -0.382, 0]), atol=1e-3, rtol=0)


def test_decoding_undoes_the_coding_and_takes_the_size_logits_template():
    yaws = torch.linspace(-3.1, 3.1, 50)[None]
    bins, residuals = encode_heading(yaws, 12)
    first, second = torch.eye(2)[:, None, None].expand(2, 1, 50, 2)
    stretches = torch.tensor([[9, 9, 9], [0.5, 0, -2]]).expand(1, 50, 2, 3)
    headings = torch.eye(12)[bins]
    centres, templates = torch.randn(1, 50, 3), torch.tensor([[1.0, 1, 1], [2, 3, 4]])
    proposals = Proposals(
        None,
        second,
        centres,
        headings,
        headings * residuals[..., None],
        second,
        stretches,
        first,
        templates,
    )
    boxes = decode(proposals, upright=False).boxes
    assert_close(boxes[..., 3:6], torch.tensor([3, 3, 0.01]).expand(1, 50, 3))
    assert wrapped(boxes[..., 6] - yaws).abs().max() < 1e-5
    assert not decode(proposals, upright=True).boxes[..., 6].any()


def test_survivors_hold_points_are_confident_and_suppress_only_their_own_class():
    # The first is empty, so it does not suppress the second. The third falls to the second.
    boxes = [cube(0.55), cube(), cube(0.1), cube(0.1), cube(5), cube(-0.4, 0.6, yaw=pi / 4)]
    confidence, labels = [0.99, 0.9, 0.8, 0.7, 0.04, 0.6], [0, 0, 0, 1, 0, 2]
    found = Detections(
        torch.tensor([boxes]), torch.tensor([confidence]), torch.eye(3)[None, labels]
    )
    xyz = torch.tensor([[[0.0, 0, 0]] * 5 + [[5, 0, 0]] * 5 + [[-0.4, 0.9, 0]] * 4])
    kept = found.survivors(DetectionEvaluation(), xyz)
    assert kept.tolist() == [[False, True, False, True, False, False]]
    assert found.confident(kept, 0, 0.75).boxes.tolist() == [cube()]


def test_each_vote_names_the_point_that_cast_it(shards):
    deeper = VOTENET | {"levels": [*VOTENET["levels"], VOTENET["levels"][1] | {"centres": 4}]}
    task, model = task_and_model(shards, deeper)
    batch = batch_of(task, shards)
    _, seeds, _ = model.backbone(
        batch.clouds.features, Level(batch.clouds.xyz, batch.clouds.offsets)
    )
    assert torch.equal(pick(batch.xyz, model(batch).votes.seeds).flatten(0, 1), seeds.xyz)


@pytest.mark.parametrize("settings", [VOTENET, CASCADE], ids=lambda each: each["name"])
def test_fused_layers_give_the_plain_ones_loss_and_gradients(shards, settings, monkeypatch):
    def step():
        task, model = task_and_model(shards, settings)
        terms = task.loss(model, batch_of(task, shards))
        losses = {name: total / max(over, 1) for name, (total, over) in terms.items()}
        sum(losses.values()).backward()
        return losses, torch.cat([each.grad.flatten() for each in model.parameters()])

    losses, gradients = step()
    monkeypatch.setattr(fused, "suits", lambda *_: False)
    plain_losses, plain_gradients = step()
    assert_close(losses, plain_losses, atol=1e-3, rtol=1e-3)
    assert (gradients - plain_gradients).norm() < 5e-3 * plain_gradients.norm()


@pytest.mark.parametrize("settings", [VOTENET, CASCADE], ids=lambda each: each["name"])
@torch.no_grad()
def test_a_scenes_boxes_do_not_depend_on_its_batch_mates(shards, settings):
    task, model = task_and_model(shards, settings)
    model(batch_of(task, shards))  # for running statistics that are not the defaults
    together, alone = (
        model.eval()(batch_of(task, shards, rows)).detections for rows in ([4, 5, 6], [5])
    )
    assert_close([each[1] for each in together], [each[0] for each in alone], atol=1e-4, rtol=1e-4)


def test_nms_compares_hulls():
    # Two thin boxes that cross like an X share little but their hull.
    boxes = torch.tensor([[[0, 0, 0, 4, 0.1, 1, yaw] for yaw in (pi / 4, -pi / 4)]])
    found = Detections(boxes, torch.tensor([[0.9, 0.8]]), torch.ones(1, 2, 1))
    assert found.survivors(DetectionEvaluation()).tolist() == [[True, False]]


def test_a_ball_measures_positions_in_radii():
    pooling = BallPooling(0, Balls(centres=1, radius=0.5, neighbours=2, widths=[1])).eval()
    pooling.layers[0].weight.data = torch.tensor([[1.0, 0, 0]])
    level = Level(torch.tensor([[1, 0, 0], [1.4, 0, 0]]), torch.tensor([0, 2]))
    pooled = pooling(torch.zeros(2, 0), level, level.sample(torch.tensor([1])))
    assert pooled.item() == pytest.approx(0.8, abs=1e-4)


@torch.no_grad()
def test_votes_have_unit_features_and_at_test_time_cluster_by_their_seeds(shards):
    task, model = task_and_model(shards)
    batch, lengths = batch_of(task, shards), []
    model.voting.register_forward_hook(lambda _, given, cast: lengths.append(cast[0].norm(dim=1)))
    training, testing = model(batch), model.eval()(batch)
    assert_close(lengths[0], torch.ones(3 * 64))
    # The seeds are in farthest-first order already.
    assert torch.equal(testing.proposals.clusters, testing.votes.xyz[:, :16])
    assert not torch.equal(training.proposals.clusters, training.votes.xyz[:, :16])


@pytest.mark.parametrize("settings", [VOTENET, CASCADE], ids=lambda each: each["name"])
def test_diverged_weights_reach_the_loss_where_the_loop_reports_them(shards, settings):
    task, model = task_and_model(shards, settings)
    for name, parameter in model.named_parameters():
        if "voting" in name:
            parameter.data.fill_(torch.nan)
    assert sum(term.total for term in task.loss(model, batch_of(task, shards)).values()).isnan()
