import numpy as np
import pytest
import torch

from pointflow.data.images.annotated import Annotations
from pointflow.tasks.classification import worst_shapes
from pointflow.tasks.detection2d.detections import Found
from pointflow.tasks.detection2d.pictures import mistakes
from pointflow.tasks.detection3d.precision import Matches, mean_curve
from pointflow.tasks.examples import UNLABELLED, WRONG, Worst, box_edges, scan_example
from pointflow.tasks.task import merge


def test_merged_tallies_keep_only_the_worst():
    tally = {"worst": Worst(2, [(1, "a"), (5, "b")])}
    merge(tally, {"worst": Worst(2, [(5, "c"), (3, "d")])})
    assert tally["worst"].items == ["b", "c"]


def test_shapes_rank_from_the_surest_mistake_to_the_surest_success():
    scores = torch.tensor([[9.0, 0, 0], [0, 1, 3], [0, 8, 0], [1, 0, 2]])
    worst = worst_shapes(np.array([10, 11, 12, 13]), scores, torch.tensor([0, 1, 2, 2]))
    assert worst.items == [(12, 2, 1), (11, 1, 2), (13, 2, 2), (10, 0, 0)]


def test_a_scans_errors_spare_unlabelled_points_and_its_ceiling_is_lifted():
    xyz, truth, predicted = np.arange(12.0).reshape(4, 3), [0, 1, -1, 1], [1, 0, 0, 1]
    example = scan_example("a", xyz, ["ceiling", "wall"], np.array(truth), np.array(predicted))
    [view] = example.views
    shown = dict(zip(view.backdrop[:, 0], view.panels[2].labels, strict=True))
    assert shown == {3: WRONG, 6: UNLABELLED, 9: UNLABELLED}
    assert example.note == "2 of 3 points wrong"


def test_a_repeated_or_misnamed_box_is_false_and_one_in_a_crowd_is_not():
    first, second, crowd = [0, 0, 10, 10], [20, 0, 10, 10], [50, 50, 90, 90]
    crowds = np.array([False, False, True])
    truth = Annotations(np.array([first, second, crowd], float), np.zeros(3, int), None, crowds)
    boxes = np.array([first, first, second, [60, 60, 5, 5], second], float)
    found = Found(boxes, np.array([0, 0, 1, 0, 0]), np.array([0.9, 0.8, 0.7, 0.6, 0.1]))
    made = mistakes(truth, found, 0.5)
    assert made.false.tolist() == [False, True, True, False]
    assert made.missed.tolist() == [False, True]
    assert mistakes(truth, found, 0.95).note == "2 of 2 missed, 0 false"


def test_precision_holds_until_each_recall_is_passed():
    """A hit, a miss and a hit, of four objects."""
    hits = np.array([[[True, True, False]]] * 2)
    curve = mean_curve([Matches(np.array([[0.9, 0.1, 0.5]]), hits, np.array([4]))])
    assert curve[[0, 25, 26, 50, 51, 100], 1] == pytest.approx([1, 1, 2 / 3, 2 / 3, 0, 0])


def test_a_box_is_long_along_its_heading():
    [edges] = box_edges(np.array([[10, 0, 0, 8**0.5, 0, 1, np.pi / 4]]))
    assert np.unique(edges.reshape(-1, 3).round(6), axis=0).tolist() == [
        [9, -1, -0.5], [9, -1, 0.5], [11, 1, -0.5], [11, 1, 0.5]
    ]  # fmt: skip
