import numpy as np

from pointflow.data.splits import hold_out, hold_out_areas

LABELS = np.repeat([0, 1, 2, 3], [100, 20, 2, 1])
NAMES = np.array([f"file {number}" for number in range(len(LABELS))])


def held(fraction, order=slice(None)):
    return set(NAMES[order][hold_out(NAMES[order], LABELS[order], fraction, "test")])


def test_each_class_gives_its_share_but_never_its_last_sample():
    assert np.bincount(LABELS[hold_out(NAMES, LABELS, 0.1, "test")]).tolist() == [10, 2, 1]
    assert held(0) == set()


def test_the_choice_ignores_order_and_is_nested():
    assert held(0.1) == held(0.1, slice(None, None, -1)) < held(0.3)


def test_areas_are_whole_branches_of_the_tiles_even_after_others_are_gone():
    test = hold_out_areas("a.laz", 128, 0.2, "test").reshape(16, 8)
    validation = hold_out_areas("a.laz", 104, 0.1, "validation").reshape(13, 8)
    assert sorted(test.sum(axis=1)) == [0] * 13 + [8] * 3
    assert sorted(validation.sum(axis=1)) == [0] * 12 + [8]
    assert (test.ravel() != hold_out_areas("b.laz", 128, 0.2, "test")).any()


def test_a_scans_only_tile_is_never_held_out():
    assert hold_out_areas("a.laz", 1, 0.5, "test").tolist() == [False]
