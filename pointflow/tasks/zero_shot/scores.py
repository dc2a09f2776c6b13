"""Zero-shot and generalised zero-shot scores. The first `seen` classes are the seen ones."""

import numpy as np
import torch

from pointflow.records import Metrics
from pointflow.tasks.figures import Bars, Confusion, Figure, Tradeoff
from pointflow.tasks.task import Tally
from pointflow.tasks.zero_shot.skewness import skewness

BETAS = np.linspace(-2, 2, 401)  # two cosines differ by 2 at most


def count(cosines: np.ndarray, labels: np.ndarray, seen: int, beta: float) -> Tally:
    """`hits` has each class's right answers among all classes: at `beta`, then at each of BETAS."""
    classes, is_seen = cosines.shape[1], labels < seen
    best_seen, best_unseen = cosines[:, :seen].argmax(axis=1), cosines[:, seen:].argmax(axis=1)
    lead = cosines[:, :seen].max(axis=1) - cosines[:, seen:].max(axis=1)
    right = np.where(is_seen, best_seen, seen + best_unseen) == labels
    on_its_side = (lead[right, None] >= np.r_[beta, BETAS]) == is_seen[right, None]
    hits = np.zeros((classes, 1 + len(BETAS)), np.int64)
    for label in np.unique(labels[right]):
        hits[label] = on_its_side[labels[right] == label].sum(axis=0)
    confusion = np.zeros((classes - seen, classes - seen), np.int64)
    np.add.at(confusion, (labels[~is_seen] - seen, best_unseen[~is_seen]), 1)
    return {"confusion": confusion, "hits": hits, "sizes": np.bincount(labels, minlength=classes)}


def metrics(tally: Tally) -> Metrics:
    confusion = tally["confusion"]
    seen, unseen = (float(each[0]) for each in _accuracies(tally))
    sizes = confusion.sum(axis=1)
    return {
        "unseen_accuracy": float(confusion.trace() / sizes.sum()),
        "mean_class_accuracy": float(np.mean(confusion.diagonal()[sizes > 0] / sizes[sizes > 0])),
        "harmonic_mean": float(_harmonic_mean(np.array(seen), np.array(unseen))),
        "seen_accuracy": seen,
        "generalised_unseen_accuracy": unseen,
        "skewness": float(skewness(torch.from_numpy(confusion.sum(axis=0)).double())),
    }


def best_beta(tally: Tally) -> Metrics:
    """The β of the highest harmonic mean, and that mean. Of equally good ones, the middle."""
    means = _harmonic_mean(*_accuracies(tally, by_class=True))[1:]
    best = np.flatnonzero(means == means.max())
    return {"beta": float(BETAS[best[len(best) // 2]]), "best_harmonic_mean": float(means.max())}


def per_class(tally: Tally, classes: list[str]) -> dict[str, Metrics]:
    """Of the unseen classes that have samples."""
    confusion = tally["confusion"]
    seen = len(classes) - len(confusion)
    return {
        name: {
            "unseen_accuracy": float(confusion[index, index] / size),
            "generalised_accuracy": float(tally["hits"][seen + index, 0] / size),
            "samples": int(size),
            "predictions": int(confusion[:, index].sum()),
        }
        for index, name in enumerate(classes[seen:])
        if (size := confusion[index].sum())
    }


def figures(tally: Tally, classes: list[str]) -> dict[str, Figure]:
    confusion, curve = tally["confusion"], np.column_stack(_accuracies(tally))
    unseen, shares = classes[-len(confusion) :], confusion.sum(axis=0) / confusion.sum()
    recalls = {name: each["unseen_accuracy"] for name, each in per_class(tally, classes).items()}
    marked = {"chosen β": tuple(curve[0]), "β = 0": tuple(curve[1 + np.abs(BETAS).argmin()])}
    return {
        "confusion": Confusion("Confusion among the unseen classes", unseen, confusion),
        "per_class": Bars("Accuracy by unseen class", recalls),
        "histogram": Bars("Share of the predictions", dict(zip(unseen, shares, strict=True))),
        "calibration": Tradeoff(
            "Among all classes, as β varies", "Seen accuracy", "Unseen accuracy", curve[1:], marked
        ),
    }


def _accuracies(tally: Tally, by_class: bool = False) -> tuple[np.ndarray, np.ndarray]:
    """On the seen and on the unseen samples, for each column of `hits`."""
    hits, sizes = tally["hits"], tally["sizes"]
    if by_class:
        hits, sizes = hits / sizes.clip(1)[:, None], sizes.clip(max=1)
    seen = len(sizes) - len(tally["confusion"])
    return (
        hits[:seen].sum(axis=0) / max(sizes[:seen].sum(), 1),
        hits[seen:].sum(axis=0) / max(sizes[seen:].sum(), 1),
    )


def _harmonic_mean(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return 2 * first * second / np.maximum(first + second, 1e-12)
