"""Chooses the loss's weight, the last epoch and β, by letting seen classes play unseen ones."""

from collections.abc import Sequence

import numpy as np

from pointflow.records import Facts
from pointflow.tasks.task import Trial


def draw_folds(seen: list[str], count: int, seed: int) -> list[list[str]]:
    """Each class is in one fold, and each fold has two at least."""
    order = np.random.default_rng(seed).permutation(len(seen))
    folds = np.array_split(order, min(count, len(seen) // 2))
    return [[seen[index] for index in sorted(fold)] for fold in folds]


def choose(trial: Trial, folds: list[list[str]], weights: Sequence[float]) -> Facts:
    """Of equally good choices it takes the smallest weight, and then the last epoch."""
    weights = sorted(set(weights))
    runs = [[trial({"held_out": fold, "weight": each}) for each in weights] for fold in folds]

    def mean(metric: str) -> np.ndarray:
        """(weights, epochs), over the folds."""
        key = f"validation/{metric}"
        curves = [[[line.metrics[key] for line in run.history] for run in fold] for fold in runs]
        return np.mean(curves, axis=0)

    # By class, so that one large held-out class does not decide alone.
    accuracies = mean("mean_class_accuracy")
    row = accuracies.max(axis=1).argmax()
    epoch = np.flatnonzero(accuracies[row] == accuracies[row].max())[-1]
    return {
        "weight": weights[row],
        "epochs": int(epoch) + 1,
        "beta": float(mean("beta")[row, epoch]),
        "tuning": {
            "folds": folds,
            "weights": weights,
            **{
                metric: mean(metric).round(4).tolist()
                for metric in ("mean_class_accuracy", "best_harmonic_mean", "skewness")
            },
        },
    }
