import numpy as np
import pytest
import torch

from pointflow import ops
from pointflow.tasks.detection3d.precision import class_scores, match
from pointflow.tasks.detection3d.scores import each_evaluation, overlaps
from tests.detectors import cube, truth_of


def matched(truth, *detections):
    """One scene. Each detection is a box, and its score for each class."""
    boxes, scores = (torch.tensor([each]).float() for each in zip(*detections, strict=True))
    return match(boxes, scores, torch.ones(boxes.shape[:2], dtype=bool), truth_of(truth))


def test_precision_is_interpolated_over_all_points_and_pooled_over_scenes():
    # By score: hit, miss, miss, hit, hit. Precision 1, 2/4 and 3/5, of which 2/4 rises to 3/5.
    first = matched(
        [(0, cube()), (0, cube(5))], (cube(), [0.9]), (cube(9), [0.7]), (cube(5), [0.5])
    )
    second = matched([(0, cube()), (0, cube(5))], (cube(9), [0.8]), (cube(), [0.6]))
    scores = class_scores([first, second])[0]
    assert scores["ap25"] == pytest.approx((1 + 0.6 + 0.6) / 4)
    assert (scores["ar25"], scores["objects"]) == (0.75, 4)


def test_a_second_claim_misses_even_where_another_box_is_free():
    # Shifted by 0.2, it overlaps the first by 0.67 and the second by 0.54.
    truth = [(0, cube()), (0, cube(0.5))]
    scores = class_scores([matched(truth, (cube(), [0.9]), (cube(0.2), [0.8]))])[0]
    assert (scores["ap25"], scores["ar25"]) == (0.5, 0.5)


def test_a_hit_lies_strictly_above_the_threshold_and_a_miss_takes_nothing():
    half = [0, 0, 0, 0.5, 1, 1, 0]
    scores = class_scores([matched([(0, cube())], (half, [0.9]), (cube(), [0.8]))])[0]
    assert (scores["ap25"], scores["ap50"]) == (1, 0.5)


def test_a_class_with_no_true_box_is_left_out_and_one_never_found_scores_zero():
    found = matched([(0, cube()), (2, cube(5))], (cube(), [0.5, 0.4, 0.1]))
    assert list(class_scores([found])) == [0, 2]
    assert each_evaluation({"matches/0": [found]})[0]["map25"] == 0.5


def test_no_detection_at_all_scores_zero():
    none = match(
        torch.ones(1, 2, 7),
        torch.ones(1, 2, 1),
        torch.zeros(1, 2, dtype=bool),
        truth_of([(0, cube())]),
    )
    assert class_scores([none])[0]["ap25"] == 0


def one_at_a_time(boxes, scores, kept, truth, label, threshold):
    ranked = sorted(kept.nonzero().tolist(), key=lambda at: -scores[*at, label])
    taken, hits = set(), []
    for scene, index in ranked:
        own = (truth.labels[scene] == label).nonzero().flatten().tolist()
        ious = [float(ops.box_iou(boxes[scene, index], truth.boxes[scene, each])) for each in own]
        claim = (scene, own[np.argmax(ious)]) if own and max(ious) > threshold else None
        hits.append(claim is not None and claim not in taken)
        taken.add(claim)
    precisions = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return sum(precisions[rank:].max() for rank in np.flatnonzero(hits)) / int(
        (truth.labels == label).sum()
    )


@pytest.mark.parametrize("seed", range(4))
def test_batched_matching_equals_matching_one_detection_at_a_time(seed):
    random = np.random.default_rng(seed)

    def box():
        return cube(
            *random.uniform(0, 0.7, 3), side=random.uniform(0.9, 1.2), yaw=random.uniform(-3, 3)
        )

    scenes = [[(n % 3, box()) for n in range(count)] for count in (0, 1, 7, 4)]
    scenes[2].append(scenes[2][0])  # two true boxes that are the same
    truth, boxes = (
        truth_of(*scenes),
        torch.tensor([[box() for _ in range(12)] for _ in scenes]).float(),
    )
    scores = torch.tensor(random.integers(1, 9, (4, 12, 3)) / 8).float()  # with ties
    kept = torch.tensor(random.random((4, 12)) < 0.8)
    for label, found in class_scores([match(boxes, scores, kept, truth)]).items():
        for name, threshold in {"ap25": 0.25, "ap50": 0.5}.items():
            assert found[name] == pytest.approx(
                one_at_a_time(boxes, scores, kept, truth, label, threshold)
            )


def test_image_miou_leaves_out_unknown_pixels_and_absent_classes():
    pixels = overlaps(torch.tensor([0, 0, 2, 2, -1]), torch.tensor([0, 2, 2, 2, 1]), 3)
    tally = {"matches/0": [matched([(0, cube())], (cube(), [1]))], "pixels/0": pixels}
    assert each_evaluation(tally)[0]["image_miou"] == pytest.approx((1 / 2 + 2 / 3) / 2)
