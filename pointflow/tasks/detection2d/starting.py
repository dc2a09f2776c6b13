"""Where a detector's weights start, and which of them should then move slowly."""

from pathlib import Path
from typing import Any

from pointflow.config.detection2d import Detection2dExperiment
from pointflow.config.experiments import Experiment
from pointflow.config.training import ParameterGroup
from pointflow.errors import InputError
from pointflow.records import Facts, ModelCard
from pointflow.storage import file_digest, json_digest

_SLOW = 0.1


def is_deformable_detr(experiment: Experiment) -> bool:
    return experiment.model["name"] == "deformable_detr"


def checkpoint_facts(experiment: Detection2dExperiment, classes: list[str]) -> Facts:
    """With these, the model folder opens once the checkpoint is gone."""
    if not (checkpoint := experiment.checkpoint):
        return {}
    if experiment.start_from:
        return {"architecture": ModelCard.read(Path(experiment.start_from)).facts["architecture"]}
    # Here, since the model's package imports timm, which takes seconds.
    from pointflow.models.deformable_detr.checkpoint import describe
    from pointflow.models.hub import CONFIG, WEIGHTS, checkpoint_file

    architecture, known = describe(checkpoint)
    if experiment.parent:
        return {"architecture": architecture}
    folded = {name.casefold() for name in known}
    kept = [name for name in classes if name.casefold() in folded]
    if not kept and not experiment.train.epochs:
        raise nothing_known(f"{checkpoint}, of {known[0]} and so on,", experiment, classes)
    files = [file_digest(checkpoint_file(checkpoint, name)) for name in (CONFIG, WEIGHTS)]
    return {
        "architecture": architecture,
        "checkpoint_hash": json_digest(files),
        "checkpoint_classes": kept,
    }


def nothing_known(source: str, experiment: Experiment, classes: list[str]) -> InputError:
    return InputError(
        f"{source} knows none of the classes of {experiment.dataset}, such as {classes[0]}, so "
        "there is nothing to evaluate. Give them the same names, or raise train.epochs."
    )


def published_groups(model: dict[str, Any]) -> list[ParameterGroup]:
    """Those that Deformable DETR has with these settings. A new backbone takes the full rate."""
    slow = {
        "backbone.*": model["pretrained"],
        "*sampling_offsets*": True,
        "*reference_points*": not model["two_stage"],
    }
    return [ParameterGroup(match=match, lr_scale=_SLOW) for match in slow if slow[match]]
