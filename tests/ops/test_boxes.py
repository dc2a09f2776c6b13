"""Points in boxes and NMS. The oracles share no code with the operators."""

from math import inf, nan, pi

import numpy as np
import pytest
import torch
from hypothesis import strategies as st
from torch.testing import assert_close

from pointflow import ops
from tests.ops.boxes import hulls_of, random_boxes, shapely_iou
from tests.ops.cases import batches, cloud, on_a_line, pack

CUBE = [0.0, 0, 0, 2, 2, 2, 0]
POINTS, OFFSETS = pack([cloud("uniform", 30), cloud("uniform", 9)])
BOXES, BOX_OFFSETS = pack([random_boxes(5), random_boxes(3, seed=1)])
SCORES = BOXES[:, 0].clone()


def cubes_at(*xs):
    return torch.tensor([[x, *CUBE[1:]] for x in xs], dtype=torch.float32)


def pipeline(points, boxes):
    return (
        *ops.points_in_boxes(points, boxes, 4, OFFSETS, BOX_OFFSETS),
        ops.enclosing_boxes(points, boxes, 2, OFFSETS, BOX_OFFSETS),
        ops.box_iou(boxes[:, None], boxes),
        ops.box_nms(boxes, boxes[:, 0], 0.1, offsets=BOX_OFFSETS),
    )


def test_points_are_listed_in_storage_order_and_all_are_counted(backend):
    points, boxes = on_a_line(0.5, 3, -1, 1, 0, 1.25), cubes_at(0, 2, 9)
    indices, counts = ops.points_in_boxes(points, boxes, 3)
    assert indices.tolist() == [[0, 2, 3], [1, 3, 5], [-1, -1, -1]]
    assert counts.tolist() == [4, 3, 0]
    expected = [[0, -1], [1, -1], [0, -1], [0, 1], [0, -1], [1, -1]]
    assert ops.enclosing_boxes(points, boxes, 2).tolist() == expected
    assert ops.enclosing_boxes(points, boxes, 1).flatten().tolist() == [0, 1, 0, 0, 0, 1]


def test_yaw_turns_the_length_anticlockwise(backend):
    plank = torch.tensor([[10, 20, 1, 4, 0.2, 1, pi / 4]])
    points = torch.tensor([[11, 21, 1], [11, 19, 1], [9, 19, 1.4], [9, 19, 1.6], [12, 22, 1]])
    assert ops.points_in_boxes(points, plank, 3)[0].tolist() == [[0, 2, -1]]


def test_faces_and_corners_are_inside(backend):
    corners = torch.cartesian_prod(*[torch.tensor([-1.0, 1])] * 3)
    points = torch.cat([corners, torch.eye(3) * (1 + 2**-23)])
    assert ops.enclosing_boxes(points, cubes_at(0), 1).flatten().tolist() == [0] * 8 + [-1] * 3


def test_containment_matches_float64_on_ragged_batches(backend):
    def first(inside, k):
        return [[*np.flatnonzero(row), *[-1] * k][:k] for row in inside]

    counts = st.lists(st.sampled_from([17, 0, 1, 16, 40]), min_size=3, max_size=3)

    @backend.for_all(batches(backend, 3), counts, st.sampled_from([3, 1, 50]))
    def _(batch, counts, k):
        points, offsets = batch
        boxes, box_offsets = pack([random_boxes(count, seed=count) for count in counts])
        box, point = boxes.double().numpy()[:, None], points.double().numpy()
        turned = (point[:, :2] - box[..., :2]) @ [1, 1j] * np.exp(-1j * box[..., 6])
        local = np.stack([turned.real, turned.imag, point[:, 2] - box[..., 2]], axis=2)
        inside = (abs(local) <= box[..., 3:6] / 2).all(axis=2)
        inside &= np.repeat(range(3), counts)[:, None] == np.repeat(range(3), offsets.diff())
        indices, held = ops.points_in_boxes(points, boxes, k, offsets, box_offsets)
        assert indices.tolist() == first(inside, k)
        assert held.tolist() == inside.sum(axis=1).tolist()
        enclosing = ops.enclosing_boxes(points, boxes, k, offsets, box_offsets)
        assert enclosing.tolist() == first(inside.T, k)


def test_a_suppressed_box_suppresses_nothing(backend):
    # Neighbours have an IoU of 1/3, and the others at most touch.
    chain, scores = cubes_at(*range(7)), torch.arange(7.0)
    assert ops.box_nms(chain, scores, 0.3).tolist() == [True, False] * 3 + [True]
    assert ops.box_nms(chain, scores, 0).tolist() == [True, False] * 3 + [True]
    assert ops.box_nms(chain, scores, 0.34).all()


def test_an_iou_at_the_threshold_suppresses_nothing(backend):
    nested = torch.tensor([CUBE, [0, 0, 0, 1, 2, 2, 0], CUBE])
    assert ops.box_nms(nested, torch.ones(3), 0.5).tolist() == [True, True, False]
    assert ops.box_nms(nested, torch.ones(3), 1).all()


def test_ties_go_to_the_lower_index_and_nan_comes_last(backend):
    kept = ops.box_nms(cubes_at(0, 0, 0, 0), torch.tensor([nan, -5, -2, -2]), 0.5)
    assert kept.tolist() == [False, False, True, False]


def test_hulls_can_overlap_where_boxes_do_not(backend):
    planks = torch.tensor([[0, 0, 0, 4, 0.1, 1, pi / 4], [0.3, 0, 0, 4, 0.1, 1, pi / 4]])
    assert ops.box_nms(planks, torch.ones(2), 0.25).tolist() == [True, True]
    assert ops.box_nms(planks, torch.ones(2), 0.25, hulls=True).tolist() == [True, False]


def test_nms_matches_a_greedy_loop_over_shapely(backend):
    counts = st.lists(
        st.sampled_from(backend.size([24, 0, 1, 2], [9, 0, 1])), min_size=1, max_size=3
    )

    @backend.for_all(counts, st.sampled_from([0.1, 0.25]), st.integers(1, 3), st.booleans())
    def _(counts, threshold, class_count, hulls):
        boxes, offsets = pack([random_boxes(count, seed) for seed, count in enumerate(counts)])
        scores, classes = (boxes[:, 0] * 8).round(), torch.arange(len(boxes)) % class_count
        group = (classes + 3 * torch.arange(len(counts)).repeat_interleave(offsets.diff())).numpy()
        compared = hulls_of(boxes) if hulls else boxes
        kept = []
        for index in sorted(range(len(boxes)), key=lambda index: -scores[index]):
            rivals = [other for other in kept if group[other] == group[index]]
            if not (shapely_iou(compared[index], compared[rivals]) > threshold).any():
                kept.append(index)
        found = ops.box_nms(boxes, scores, threshold, classes, offsets, hulls)
        assert found.nonzero().flatten().tolist() == sorted(kept)


def test_the_best_box_reaches_the_end_of_a_long_list(backend):
    kept = ops.box_nms(cubes_at(*[0] * 299, 5), torch.ones(300), 0.5)
    assert kept.nonzero().flatten().tolist() == [0, 299]


@pytest.mark.parametrize(
    ("field", "value"), [(0, nan), (2, inf), (3, inf), (3, 3e38), (4, -1), (5, nan), (6, nan)]
)
def test_an_unsound_box_holds_and_overlaps_nothing(backend, field, value):
    boxes = cubes_at(0, 0)
    boxes[0, field], boxes[0, 6] = value, value if field == 6 else 0.5
    assert ops.points_in_boxes(on_a_line(0), boxes, 1)[1].tolist() == [0, 1]
    assert ops.enclosing_boxes(on_a_line(0), boxes, 2).tolist() == [[1, -1]]
    assert ops.box_iou(boxes[:, None], boxes).tolist() == [[0, 0], [0, 1]]
    assert ops.box_nms(boxes, torch.ones(2), 0, hulls=True).all()


def test_threads_strides_and_gradients_change_nothing(set_threads):
    points, boxes = cloud("uniform", 5000), random_boxes(300)

    def run(points, boxes):
        found = ops.points_in_boxes(points, boxes, 9), ops.enclosing_boxes(points, boxes, 2)
        kept = ops.box_nms(boxes, boxes[:, 0], 0.2, offsets=torch.tensor([0, 100, 101, 300]))
        return found, kept, ops.box_iou(boxes[:, None], boxes)

    set_threads(1)
    expected = run(points, boxes)
    set_threads(3)
    found = run(*(each.T.contiguous().T.requires_grad_() for each in (points, boxes)))
    assert_close(found, expected, rtol=0, atol=0)
    assert not found[2].requires_grad


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("box_contents", (POINTS, BOXES, 3, OFFSETS, BOX_OFFSETS, True)),
        ("box_contents", (POINTS, BOXES, 3, None, None, False)),
        ("box_iou", (BOXES[:, None], BOXES[:3])),
        ("box_nms", (BOXES, SCORES, 0.1, torch.arange(8) % 2, BOX_OFFSETS, True)),
    ],
)
def test_registrations_pass_opcheck(name, arguments):
    torch.library.opcheck(getattr(torch.ops.pointflow, name).default, arguments)


@pytest.mark.parametrize("dynamic", [False, True])
def test_operators_compile_into_one_graph(dynamic):
    torch.compiler.reset()
    compiled = torch.compile(pipeline, backend="aot_eager", fullgraph=True, dynamic=dynamic)
    assert_close(compiled(POINTS, BOXES), pipeline(POINTS, BOXES), rtol=0, atol=0)


def test_geometry_stays_float32_under_autocast(device):
    points, rounded = POINTS.to(device), BOXES.to(device, torch.bfloat16)
    with torch.autocast(device.type, torch.bfloat16):
        found = pipeline(points, rounded)
    assert_close(found, pipeline(points, rounded.float()), rtol=0, atol=0)


@pytest.mark.parametrize("backend", ["gpu"], indirect=True)
def test_nothing_waits_for_the_gpu(device, never_waiting):
    points, boxes = POINTS.to(device), BOXES.to(device)
    never_waiting(lambda: pipeline(points, boxes))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.points_in_boxes(POINTS, BOXES[:, :6], 1), r"boxes must .* \(\.\.\., 7\)"),
        (lambda: ops.points_in_boxes(POINTS, BOXES[None], 1), r"boxes must .* \(K, 7\)"),
        (lambda: ops.points_in_boxes(POINTS, BOXES.double(), 1), "boxes must be float32"),
        (lambda: ops.points_in_boxes(POINTS * nan, BOXES, 1), "points must be finite"),
        (lambda: ops.enclosing_boxes(POINTS, BOXES, 0), "k must be at least 1"),
        (lambda: ops.enclosing_boxes(POINTS, BOXES, 1, OFFSETS), "same number of clouds"),
        (lambda: ops.enclosing_boxes(POINTS, BOXES, 1, OFFSETS, OFFSETS), "must end at 8"),
        (lambda: ops.box_iou(BOXES, BOXES[:3]), r"must broadcast.*first\[:, None\]"),
        (lambda: ops.box_iou(BOXES, CUBE), "second must be a tensor"),
        (lambda: ops.box_iou(BOXES.double(), BOXES), "first must be float32"),
        (lambda: ops.box_nms(BOXES, SCORES[1:], 0.5), "as many rows"),
        (lambda: ops.box_nms(BOXES, SCORES, 0.5, SCORES), "classes int64"),
        (lambda: ops.box_nms(BOXES, SCORES, 25), "threshold must be from 0 to 1"),
        (lambda: ops.box_nms(BOXES, SCORES, nan), "threshold must be from 0 to 1"),
        (lambda: ops.box_nms(BOXES, SCORES, 0.5, offsets=OFFSETS.int()), "must be int64"),
    ],
)
def test_bad_arguments_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
