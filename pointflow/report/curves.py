"""Learning curves, as figures and as the table that `dvc plots` reads."""

import csv
import io

from pointflow.records import ModelCard
from pointflow.tasks.figures import Curves

CURVE_NAMES = ("loss", "validation")


def learning_curves(card: ModelCard, headline: str) -> dict[str, Curves]:
    """By file name. With no validation samples, there is no second curve."""
    figures = {}
    titles = {"loss": "Training loss", f"validation/{headline}": f"Validation {headline}"}
    for name, (metric, title) in zip(CURVE_NAMES, titles.items(), strict=True):
        if line := card.curve(metric):
            figures[name] = Curves(title, "Epoch", {card.name: line}, fractions=metric != "loss")
    return figures


def curves_table(card: ModelCard) -> str:
    history = card.runs[0].history
    curves = {
        metric: card.curve(metric) for metric in (history[-1].metrics if history else ["loss"])
    }
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(["epoch", *curves])
    for line in history:
        writer.writerow([line.epoch, *(curve.get(line.epoch) for curve in curves.values())])
    return table.getvalue()
