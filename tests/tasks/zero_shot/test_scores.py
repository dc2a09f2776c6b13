from types import SimpleNamespace

import numpy as np
import pytest

from pointflow.tasks.task import merge
from pointflow.tasks.zero_shot import scores, tuning

# Two seen classes, then three unseen ones.
COSINES = np.array(
    [
        [0.9, 0.1, 0.345, 0.0, 0.0],  # right until β is 0.555
        [0.1, 0.6, 0.0, 0.455, 0.0],  # right until 0.145
        [0.8, 0.7, 0.0, 0.0, 0.0],  # never right
        [0.5, 0.0, 0.405, 0.1, 0.0],  # right from 0.095
        [0.7, 0.0, 0.455, 0.1, 0.0],  # right from 0.245
        [0.0, 0.0, 0.3, 0.2, 0.0],  # never right
        [0.0, 0.0, 0.1, 0.0, 0.4],  # right from -0.4
    ]
)
LABELS = np.array([0, 1, 1, 2, 2, 3, 4])


def test_scores_by_hand_from_two_batches():
    tally = merge(*(scores.count(COSINES[at::2], LABELS[at::2], 2, beta=0.2) for at in (0, 1)))
    assert scores.metrics(tally) == pytest.approx(
        {
            "unseen_accuracy": 3 / 4,
            "mean_class_accuracy": 2 / 3,
            "seen_accuracy": 1 / 3,
            "generalised_unseen_accuracy": 2 / 4,
            "harmonic_mean": 0.4,
            "skewness": (20 / 27) / (14 / 9) ** 1.5,  # of 3, 0, 1
        },
        abs=1e-5,
    )
    figures = scores.figures(tally, list("abcde"))
    assert figures["histogram"].values == {"c": 0.75, "d": 0, "e": 0.25}
    curve = figures["calibration"]
    assert curve.points[[0, -1]].tolist() == [[2 / 3, 0], [0, 3 / 4]]
    assert curve.marked["β = 0"] == (2 / 3, 1 / 4)
    # By class, 0.10 to 0.14 gives 3/4 and 1/2, which beats the 1/2 and 2/3 of 0.25 to 0.55.
    assert scores.best_beta(tally) == pytest.approx({"beta": 0.12, "best_harmonic_mean": 0.6})


def test_the_choice_is_the_best_mean_over_the_folds():
    accuracies = {
        ("a", 0): [0.9, 0.1, 0.1],
        ("b", 0): [0.0, 0.1, 0.1],
        ("a", 1): [0.1, 0.5, 0.4],
        ("b", 1): [0.1, 0.5, 0.4],
    }

    def trial(facts):
        [fold], lines = facts["held_out"], []
        for epoch, accuracy in enumerate(accuracies[fold, facts["weight"]]):
            found = {"mean_class_accuracy": accuracy, "beta": epoch + (fold == "b")}
            found |= {"best_harmonic_mean": 0, "skewness": 0}
            lines.append(SimpleNamespace(metrics={f"validation/{k}": found[k] for k in found}))
        return SimpleNamespace(history=lines)

    chosen = tuning.choose(trial, [["a"], ["b"]], [1, 0])
    assert (chosen["weight"], chosen["epochs"], chosen["beta"]) == (1, 2, 1.5)


def test_folds_hold_each_class_once_and_two_at_least():
    folds = tuning.draw_folds(list("abcde"), 3, seed=0)
    assert sorted(map(len, folds)) == [2, 3]
    assert sorted(name for fold in folds for name in fold) == list("abcde")
