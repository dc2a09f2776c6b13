"""The types and ranges of named arrays that arrive in parts."""

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from pointflow.data.inspection import Summary


@dataclass
class _Seen:
    types: set[str] = field(default_factory=set)
    ends: list[float] = field(default_factory=list)  # the least and the greatest finite values
    rows: int = 0
    not_finite: int = 0


class Attributes:
    def __init__(self) -> None:
        self.seen: dict[str, _Seen] = defaultdict(_Seen)

    def add(self, name: str, values: np.ndarray) -> None:
        seen, kind = self.seen[name], values.dtype.kind
        type_name = "text" if kind in "SUO" else values.dtype.name
        seen.types.add(" x ".join([type_name, *map(str, values.shape[1:])]))
        seen.rows += len(values)
        if kind == "f" and not (finite := np.isfinite(values)).all():
            seen.not_finite += int(finite.size - finite.sum())
            values = values[finite]
        if kind in "biuf" and values.size:
            # By way of text, so that a float32's 0.1 does not become 0.10000000149.
            ends = [
                float(str(end)) if kind == "f" else int(end) for end in (values.min(), values.max())
            ]
            seen.ends = [min(seen.ends + ends), max(seen.ends + ends)]

    def summary(self) -> list[Summary]:
        return [
            {
                "name": name,
                "type": " or ".join(sorted(seen.types)),
                "min": min(seen.ends, default=None),
                "max": max(seen.ends, default=None),
            }
            for name, seen in self.seen.items()
        ]
