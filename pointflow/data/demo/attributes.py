"""The furniture's attributes, which serve as its class vectors in zero-shot classification."""

from pathlib import Path

import numpy as np

# fmt: off
# The chance of each part, then the middle of each size's range in metres, as in furniture.py.
_ATTRIBUTES = {
    #             long legs, back, arms, cushion, shelves, doors, width, depth, height
    "bed":       [0.0, 1.00, 0.10, 1, 0.0, 0.00, 1.45, 1.75, 0.85],
    "bench":     [0.8, 0.60, 0.25, 0, 0.0, 0.00, 1.28, 0.48, 0.70],
    "bookshelf": [0.0, 0.80, 0.00, 0, 1.0, 0.15, 0.95, 0.35, 1.50],
    "cabinet":   [0.0, 0.80, 0.00, 0, 1.0, 0.90, 0.95, 0.48, 1.30],
    "chair":     [0.8, 1.00, 0.35, 0, 0.0, 0.00, 0.63, 0.48, 0.86],
    "desk":      [0.8, 0.00, 0.00, 0, 0.0, 0.60, 1.40, 0.70, 0.75],
    "sofa":      [0.0, 1.00, 0.70, 1, 0.0, 0.00, 1.70, 1.13, 0.85],
    "stool":     [0.8, 0.25, 0.00, 0, 0.0, 0.00, 0.43, 0.40, 0.65],
    "table":     [0.8, 0.00, 0.00, 0, 0.2, 0.00, 1.25, 0.78, 0.63],
}
# fmt: on


def write_attributes(path: Path) -> None:
    """In GloVe's text format, with each attribute standardised over the classes."""
    table = np.array(list(_ATTRIBUTES.values()))
    table = (table - table.mean(axis=0)) / table.std(axis=0)
    lines = [
        " ".join([name, *(f"{value:.3f}" for value in row)]) + "\n"
        for name, row in zip(_ATTRIBUTES, table, strict=True)
    ]
    path.write_bytes("".join(lines).encode())
