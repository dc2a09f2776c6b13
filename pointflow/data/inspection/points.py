"""Sums up point and mesh files, a run of points at a time."""

from collections import Counter, defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np

from pointflow.data import formats
from pointflow.data.datasets.label_codes import name_classes, usual_fields
from pointflow.data.inspection import Problems, Summary
from pointflow.data.inspection.attributes import Attributes
from pointflow.data.inspection.geometry import Patches, Strays
from pointflow.data.scans.spacing import Spacing, distinct, is_placed

RUN = 2**20  # points

_MOST_CODES = 1000
# LAS always has these, and few files fill them.
_OFTEN_EMPTY = {
    *("synthetic", "key_point", "withheld", "overlap", "scanner_channel", "scan_direction_flag"),
    *("edge_of_flight_line", "user_data", "point_source_id", "scan_angle", "scan_angle_rank"),
}


class Points:
    def __init__(self, problems: Problems) -> None:
        self.problems = problems
        self.files: Counter[Path] = Counter()  # the points read from each, even a damaged one
        self._axes, self._attributes = Attributes(), Attributes()
        self._codes: dict[str, Counter[float]] = defaultdict(Counter)  # by label field
        self._spacings: list[Spacing] = []
        self._systems: dict[str | None, Path] = {}  # a file that has each
        self._triangles = 0
        self._is_asprs = True

    def add(self, path: Path, measure: bool, advance: Callable[[float], None]) -> None:
        """`measure` asks for its spacing. `advance` is told the share that has been read."""
        declared = formats.count(path)
        patches, strays, filled = Patches(), Strays(), set()
        counts: Counter[str] = Counter()
        for cloud in formats.stream(path, RUN):
            xyz = cloud.xyz if (placed := is_placed(cloud.xyz)).all() else cloud.xyz[placed]
            counts["Points with a NaN or infinite coordinate"] += len(cloud.xyz) - len(xyz)
            if cloud.triangles is None:  # A mesh repeats its corners by design.
                counts["Points at exactly the place of another"] += len(xyz) - len(distinct(xyz))
            strays.add(xyz)
            if measure:
                patches.add(xyz)
            filled |= {name for name, values in cloud.attributes.items() if _is_filled(values)}
            self._add_run(cloud, xyz)
            self.files[path] += len(cloud.xyz)
            advance(self.files[path] / declared if declared else 1)

        counts["Points far from the rest"] = strays.count()
        for name in sorted(cloud.attributes.keys() - filled - _OFTEN_EMPTY):
            counts[f"Files whose `{name}` is all zero"] = 1
        for what, number in counts.items():
            self.problems.count(what, path, number)
        self._spacings += filter(None, [patches.spacing()])
        self._systems.setdefault(cloud.crs, path)
        self._is_asprs &= "return_number" in cloud.attributes

    def _add_run(self, cloud: formats.Cloud, xyz: np.ndarray) -> None:
        self._triangles += 0 if cloud.triangles is None else len(cloud.triangles)
        for name, values in zip("xyz", xyz.T, strict=True):
            self._axes.add(name, values)
        for name, values in cloud.attributes.items():
            self._attributes.add(name, values)
        for name, values in usual_fields(cloud).items():
            if len(self._codes[name]) <= _MOST_CODES and values.size == len(values):
                codes, counts = np.unique(values[np.isfinite(values)], return_counts=True)
                some = slice(_MOST_CODES + 1)
                found = zip(codes[some].tolist(), counts[some].tolist(), strict=True)
                self._codes[name].update(dict(found))

    def summary(self) -> Summary:
        total, axes = self.files.total(), self._axes.summary()
        self._note_gaps(total)
        medians = np.median(self._spacings, axis=0).tolist() if self._spacings else None
        return {
            "points": total,
            "triangles": self._triangles or None,
            "extent": [
                {"axis": each["name"], "min": low, "max": high, "size": high - low}
                for each in axes
                if (low := each["min"]) is not None and (high := each["max"]) is not None
            ],
            "spacing": medians and Spacing(*(float(f"{each:.3g}") for each in medians))._asdict(),
            "crs": [self._describe(crs) for crs in self._systems if crs],
            "attributes": self._attributes.summary(),
            "classes": [row for name in self._codes for row in self._histogram(name, total)],
        }

    def _note_gaps(self, total: int) -> None:
        notes, lacking = self.problems.notes, defaultdict(list)
        for name, seen in self._attributes.seen.items():
            if seen.not_finite:
                notes.append(f"NaN or infinite values of `{name}`: {seen.not_finite:,}.")
            if seen.rows < total:
                lacking[total - seen.rows].append(f"`{name}`")
        for count, names in lacking.items():
            notes.append(f"Points in files that have no {', '.join(names)}: {count:,}.")
        if len(self._systems) > 1:
            first, second, *_ = self._systems.values()
            notes.append(f"The files differ in their CRS, as {first} and {second} do.")

    def _histogram(self, field: str, total: int) -> list[Summary]:
        codes = self._codes[field]
        if len(codes) > _MOST_CODES or any(code % 1 for code in codes):
            self.problems.notes.append(
                f"`{field}` holds no class codes: it has fractions, or over {_MOST_CODES:,} values."
            )
            return []
        named = name_classes(map(int, codes), self._is_asprs and field == "classification")
        names = {code: name for name, [code] in named.items() if name != f"class {code}"}
        return [
            {
                "field": field,
                "code": int(code),
                "name": names.get(int(code)),
                "points": count,
                "percent": round(100 * count / total, 2),
            }
            for code, count in sorted(codes.items())
        ]

    def _describe(self, definition: str) -> Summary:
        import pyproj  # It is slow to import, and most files have no CRS.

        try:
            crs = pyproj.CRS(definition)
        except pyproj.exceptions.CRSError:
            self.problems.notes.append(f"The CRS of {self._systems[definition]} is not valid.")
            return {"name": "unknown", "epsg": None, "unit": None, "definition": definition}
        if crs.is_geographic:
            self.problems.notes.append(
                f"The x and y of {self._systems[definition]} are angles. Project it to metres."
            )
        unit = next((axis.unit_name for axis in crs.axis_info), None)
        epsg = (code := crs.to_epsg()) and f"EPSG:{code}"
        return {"name": crs.name, "epsg": epsg, "unit": unit, "definition": definition}


def _is_filled(values: np.ndarray) -> bool:
    return values.dtype.kind not in "biuf" or bool(values.any())
