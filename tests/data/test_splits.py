import numpy as np

from pointflow.data.splits import hold_out

LABELS = np.repeat([0, 1, 2, 3], [100, 20, 2, 1])
NAMES = np.array([f"file {number}" for number in range(len(LABELS))])


def held(fraction, order=slice(None)):
    return set(NAMES[order][hold_out(NAMES[order], LABELS[order], fraction, "test")])


def test_each_class_gives_its_share_but_never_its_last_sample():
    assert np.bincount(LABELS[hold_out(NAMES, LABELS, 0.1, "test")]).tolist() == [10, 2, 1]
    assert held(0) == set()


def test_the_choice_ignores_order_and_is_nested():
    assert held(0.1) == held(0.1, slice(None, None, -1)) < held(0.3)
