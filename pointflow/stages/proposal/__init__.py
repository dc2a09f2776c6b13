"""Looks at a user's data, and proposes a params.yaml for it and for this machine."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from pointflow.config.datasets import parse_dataset
from pointflow.config.params import parse_params
from pointflow.config.settings import suggest
from pointflow.errors import InputError
from pointflow.stages.proposal import recipes
from pointflow.stages.proposal.budget import Budget
from pointflow.stages.proposal.draft import Draft, Noted, to_yaml
from pointflow.stages.proposal.layouts import recognise
from pointflow.stages.proposal.scans import draft_scans

EXPERIMENT = "first"

# For each format: what drafts its settings, and the preset with its papers' recipes.
_FORMATS: dict[str, tuple[Callable[[Any, Budget], Draft], str | None]] = {
    "scans": (draft_scans, None),
    "shapes": (recipes.draft_shapes, None),
    "rgbd": (recipes.draft_frames, None),
    "coco": (recipes.draft_images, "coco"),
    "modelnet": (recipes.draft_shapes, "modelnet40"),
    "s3dis": (recipes.draft_rooms, "s3dis"),
    "scannet": (recipes.draft_rooms, "scannet"),
    "sunrgbd": (recipes.draft_frames, "sunrgbd"),
    "scannet_boxes": (recipes.draft_frames, "scannet-detection"),
}
_FLAGS = ("label", "unit")
_NAMED_KEY = re.compile(r"dataset's `(\w+)`")


def propose(data: Path, given: Mapping[str, Any], budget: Budget) -> tuple[str, list[str]]:
    """The text of params.yaml, and notes. `given` has the dataset's keys that the user chose."""
    options = dict(given)
    format = options.pop("format", None) or recognise(data, options)
    if not isinstance(format, str) or format not in _FORMATS:
        raise InputError(f"init cannot draft `--format {format}`. {suggest(format, _FORMATS)}")
    # `dvc exp run --queue` works in a copy of the project, where a relative path leads nowhere.
    place = {"format": format, "path": str(data)}
    drafter, preset = _FORMATS[format]
    try:
        settings = parse_dataset(options | place, "--set")
        draft = drafter(settings.reader.load()(path=data, **settings.options), budget)
    except InputError as error:
        raise InputError(_in_terms_of_flags(str(error))) from None
    if "ignore" in draft.dataset:  # It has the user's codes, and those that ingest would refuse.
        options.pop("ignore", None)
    text = to_yaml(
        f"Written by `pointflow init`, for {budget.hardware}. `dvc repro` reruns what you edit.",
        {
            "datasets": {format: place | draft.dataset | _as_given(options)},
            "experiments": {EXPERIMENT: {"dataset": format} | draft.experiment},
        },
    )
    parse_params(YAML(typ="safe").load(text))
    notes = [*draft.notes, *budget.estimates(draft)]
    if preset:
        notes.append(f"For the papers' own recipes, use `--preset {preset}`.")
    return text, notes


def _as_given(options: Mapping[str, Any]) -> dict[str, Noted]:
    return {key: Noted(value, "as you asked") for key, value in options.items()}


def _in_terms_of_flags(message: str) -> str:
    """The datasets' messages speak of a params.yaml, and there is none yet."""
    message = message.replace("params.yaml: --set.", "The option ").replace("params.yaml: ", "")
    if not (named := _NAMED_KEY.search(message)):
        return message
    key = named[1]
    flag = f"--{key} VALUE" if key in _FLAGS else f"--set {key}=VALUE"
    return f"{message} For init, that is `{'--data PATH' if key == 'path' else flag}`."
