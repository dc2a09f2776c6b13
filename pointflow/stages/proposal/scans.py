"""Drafts the settings for a folder of labelled scans, from a sample of it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from pointflow.config.datasets import METRES
from pointflow.config.training import TrainSettings
from pointflow.data import formats
from pointflow.data.crs import unit_of
from pointflow.data.datasets import Source
from pointflow.data.datasets.label_codes import LabelCodes, labelled_runs
from pointflow.data.datasets.scan_contents import Contents, point_bytes
from pointflow.data.datasets.scan_folders import ScanFolders
from pointflow.data.datasets.scan_listing import list_scans
from pointflow.data.datasets.scan_sampling import CHOICE
from pointflow.data.scans.spacing import is_placed
from pointflow.data.splits import SPLITS, lot
from pointflow.errors import InputError
from pointflow.stages.proposal.budget import Budget
from pointflow.stages.proposal.draft import Draft, Noted, counted
from pointflow.stages.proposal.segmenter import Glimpse, Segmenter
from pointflow.stages.proposal.semantic_kitti import kitti_classes

_READ_POINTS, _READ_FILES = 8_000_000, 256
_RUN, _RUNS = 50_000, 8  # The least that is read of a large file. A LAZ chunk is one run.
_SETTLED = 8  # training scans in a row with no new code, before reading may stop
_MEASURED, _MEASURED_POINTS = 4, 4_000_000  # scans, and points of each
_TALLEST = 150  # Metres. A room in centimetres is taller.
_FEW_POINTS, _SMALL_SHARE = 500, 1e-3  # A code with less than both is too rare to learn.
# Seconds for a point on one core, and for DVC to hash a byte.
_TILING, _DECODING, _HASHING = 3e-6, 0.5e-6, 2.5e-9


@dataclass(frozen=True)
class _Opened:
    source: Source
    contents: Contents
    points: int  # of the whole file
    crs: str | None
    xyz: np.ndarray | None  # what was read, of the scans that are measured


def draft_scans(dataset: ScanFolders, budget: Budget) -> Draft:
    listed, notes = list_scans(dataset.path)
    read_files = {each.source.name: each for each in _open_some(dataset, dataset.split(listed)[0])}
    contents = {name: each.contents for name, each in read_files.items()}
    sources, skipped = dataset.usable(listed, contents)
    sources, held = dataset.split(sources)
    notes += skipped + held
    opened = [
        replace(read_files[each.name], source=each) for each in sources if each.name in read_files
    ]
    if all(each.source.split != "train" for each in opened):
        raise InputError(f"{dataset.path} has no labelled scan to train on. Put some in `train`.")
    training = [source for source in sources if source.split == "train"]
    files = {each.source.name: each.contents for each in opened}
    left_out = [note for note in dataset.fill_in_settings(files) if "is not a feature" in note]

    sizes = {source.name: source.path.stat().st_size for source in sources}
    points_a_byte = sum(each.points for each in opened) / sum(sizes[name] for name in files)
    points = points_a_byte * sum(sizes.values())
    share = sum(sizes[each.name] for each in training) / sum(sizes.values())  # to train on
    share *= 1 - dataset.settings.test_fraction * dataset.tests_on_areas
    read = sum(each.points for each in files.values())
    is_complete = len(opened) == len(sources) and read == sum(each.points for each in opened)
    amount = f"{read:,}" if is_complete else f"about {_rounded(points):,}"
    notes = [f"Found {amount} points to segment, in {counted(len(sources), 'file')}.", *notes]
    if not is_complete:
        notes.append(f"init read {read:,} of them, in {counted(len(opened), 'file')}.")

    settings: dict[str, Any] = {}
    if len(labels := {each.label for each in files.values()}) == 1:
        settings["label"] = labels.pop()
    settings |= _classes(dataset, opened, share * points, is_complete)
    settings["features"] = Noted(dataset.features, "besides x, y and z; new scans need them too")
    if 0 in settings.get("classes", {}).values():
        notes.append("The code 0 is a class. If it means unlabelled, add `--set 'ignore=[0]'`.")
    unit = dataset.settings.unit or _unit(opened)
    glimpses = [
        Glimpse.of(each.source.name, each.xyz, len(each.xyz) / each.points, METRES[unit or "m"])
        for each in read_files.values()
        if each.xyz is not None
    ]
    if unit:
        settings["unit"] = Noted(unit, "from the files' CRS")
    else:
        _check_metres(glimpses)
        notes.append("No CRS gives a unit, so metres are assumed. `--unit` names another.")
    if glimpses and all(each.extent.argmin() == 1 for each in glimpses):
        notes.append("The scans are thinnest along y. If y is up, export them again with z up.")

    segmenter = Segmenter(glimpses, budget)
    size = point_bytes(dataset.features)
    most, reason = _limit(points, segmenter.most_points / share, budget.shard_bytes / size)
    kept = min(points, dataset.settings.most_points or most or points)
    seconds = _HASHING * sum(sizes.values()) + _TILING * kept
    if kept < points:
        settings["most_points"] = Noted(most, f"a sample of every class, to fit the {reason}")
        largest = points_a_byte * max(sizes.values())
        seconds += 2 * _DECODING * min(points, CHOICE * max(kept, 2 * largest))
    if all(source.split != "validation" for source in sources):
        share *= 1 - TrainSettings().validation
    experiment, duration = segmenter.experiment(share * kept, round(len(training) * kept / points))
    return Draft(settings, experiment, notes + left_out, kept * size, seconds, duration)


def _limit(points: float, in_time: float, on_disk: float) -> tuple[int | None, str]:
    """`most_points`, and what sets it. Some excess costs only epochs, so it is not sampled."""
    if points > 2 * in_time and in_time < on_disk:
        return _rounded(in_time), "time"
    return (_rounded(on_disk) if points > on_disk else None), "disk"


def _check_metres(glimpses: list[Glimpse]) -> None:
    for each in glimpses:
        width, height = each.extent[:2].max(), each.extent[2]
        if height > 100 * width > 0:
            raise InputError(
                f"{each.name} is {width:.2g} units wide and {height:,.3g} tall, so its x and y "
                "seem to be degrees. Reproject it, as to its UTM zone, or give its `--unit`."
            )
        if height > _TALLEST:
            raise InputError(
                f"{each.name} is {height:,.0f} units tall, and no CRS says of what. "
                f"Add `--unit`, with one of: {', '.join(METRES)}."
            )


def _open_some(dataset: ScanFolders, sources: list[Source]) -> Iterator[_Opened]:
    """The splits take turns, then training goes on while it shows new codes."""
    shuffled = sorted(sources, key=lambda each: lot(each.name, "init"))
    by_split = [[each for each in shuffled if each.split == split] for split in SPLITS]
    allowance = max(_RUN * _RUNS, _READ_POINTS // len(sources))
    codes: set[int] = set()
    read = measured = settled = 0
    for source in [each for each in chain(*zip_longest(*by_split)) if each][:_READ_FILES]:
        is_training = source.split == "train"
        if read > 2 * _READ_POINTS and (not is_training or settled >= _SETTLED):
            continue
        opened = _open(dataset, source, allowance, is_training and measured < _MEASURED)
        yield opened
        read, measured = read + opened.contents.points, measured + (opened.xyz is not None)
        if is_training and (found := opened.contents.codes.keys()):
            settled = settled + 1 if found <= codes else 0
            codes |= found


def _open(dataset: ScanFolders, source: Source, allowance: int, measure: bool) -> _Opened:
    count = formats.count(source.path)
    places, crs = [np.empty((0, 3))], None

    def runs() -> Iterator[LabelCodes]:
        nonlocal crs
        every = max(1, (count or 0) // allowance)
        for run in labelled_runs(source.path, dataset.settings, _RUN, every):
            xyz, crs = run.cloud.xyz, run.cloud.crs
            if measure:  # Formats other than LAS come whole, however large.
                places.append(
                    xyz[np.arange(len(xyz)) // _RUN % (1 + len(xyz) // _MEASURED_POINTS) == 0]
                )
            yield run

    contents, xyz = Contents.of(runs()), np.concatenate(places)
    usable = contents.codes and is_placed(xyz).any()
    return _Opened(source, contents, count or contents.points, crs, xyz if usable else None)


def _classes(
    dataset: ScanFolders, opened: list[_Opened], training_points: float, is_complete: bool
) -> dict[str, Any]:
    """Only the training scans decide which are learnt."""
    if dataset.settings.classes:
        others = Noted("others", "ingest counts any other code")
        return {} if dataset.settings.ignore else {"ignore": others}
    training = [each.contents for each in opened if each.source.split == "train"]
    counts = sum((each.codes for each in training), Counter[int]())
    scale = max(1, training_points / sum(each.points for each in training))
    least = min(_FEW_POINTS / scale, _SMALL_SHARE * counts.total())
    found = {code for codes in dataset.classes.values() for code in codes}
    named = kitti_classes([each.source for each in opened], found) or dataset.classes
    classes = {
        name: codes[0] if len(codes) == 1 else codes
        for name, codes in named.items()
        if sum(counts[code] for code in codes) >= max(least, 1)
    }
    if len(classes) < 2:
        raise InputError(
            f"The training scans in {dataset.path} have under two classes in "
            f"`{training[0].label}`, so there is nothing to tell apart. "
            "Set the dataset's `label` to the field of class codes."
        )
    left = sorted(found - {code for name in classes for code in named[name]})
    if not is_complete:
        seen = f"{', '.join(map(str, left))}, and " if left else ""
        ignore = Noted("others", f"{seen}codes that init did not meet; ingest counts them")
        return {"classes": classes, "ignore": ignore}
    ignore = Noted([*dataset.settings.ignored, *left], "unlabelled, or too rare to learn")
    return {"classes": classes} | ({"ignore": ignore} if left else {})


def _unit(opened: list[_Opened]) -> str | None:
    places = {each.crs: str(each.source.path) for each in opened}
    try:
        units = {unit: place for crs, place in places.items() if (unit := unit_of(crs, place))}
    except InputError as error:
        raise InputError(f"{error} If its CRS is wrong, give the true `--unit`.") from None
    if len(units) > 1:
        found = " and ".join(f"{place} is in {unit}" for unit, place in units.items())
        raise InputError(f"{found}. Convert the scans to one unit.")
    return next(iter(units), None)


def _rounded(number: float) -> int:
    return max(1, int(float(f"{number:.2g}")))
