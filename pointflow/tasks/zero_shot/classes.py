"""Which classes are seen and which unseen, their vectors, and that the two are truly apart."""

from collections.abc import Iterator

from pointflow.config.project import Project
from pointflow.config.settings import suggest
from pointflow.config.tasks import parse_experiment
from pointflow.config.zero_shot import ZeroShotExperiment
from pointflow.data.shards import Shards
from pointflow.data.word_vectors import class_vectors
from pointflow.errors import InputError
from pointflow.records import Facts, ModelCard
from pointflow.tasks.classification import find_classes, rows_of

_FEWEST_TO_FOLD = 4  # two to hold out, and two to train on


def class_facts(experiment: ZeroShotExperiment, shards: Shards) -> Facts:
    """`classes` are the seen ones, and then the unseen."""
    project = Project.holding(shards.folder)
    lineage = list(_lineage(project, str(experiment.parent)))
    backbone = lineage[0]
    _check_settings(experiment, backbone)
    seen_shards = open_seen(shards, backbone.settings["dataset"], backbone.provenance["data_hash"])
    unseen = _distinct(experiment.unseen, shards, "unseen")
    extra = _distinct(experiment.tuning.classes, seen_shards, "tuning.classes")
    for card in lineage:
        if learnt := experiment.shared(
            [*unseen, *experiment.unseen, *extra], card.facts["classes"]
        ):
            raise InputError(
                f"{card.name} has trained on `{learnt[0][1]}`, so `{learnt[0][0]}` is not new to "
                f"the backbone. Add it to the `leave_out` of {card.name}, and train that again."
            )
    seen = [*backbone.facts["classes"], *extra]
    if experiment.tunes and not extra and len(seen) < _FEWEST_TO_FOLD:
        raise InputError(
            f"{backbone.name} has {len(seen)} classes, and holding some out needs "
            f"{_FEWEST_TO_FOLD}. Add classes, or set tuning.folds to 0."
        )
    _check_shapes(seen_shards, seen, shards, unseen)
    return {
        "classes": [*seen, *unseen],
        "seen": len(seen),
        "tuning_classes": extra,
        **_vectors(experiment, [*seen, *unseen], project),
        "backbone": backbone.facts,
        "seen_dataset": backbone.settings["dataset"],
        "seen_hash": seen_shards.digest,
    }


def open_seen(shards: Shards, dataset: str, digest: str) -> Shards:
    """The backbone's shards, which lie beside those of the unseen shapes or are the same."""
    seen = shards if shards.folder.name == dataset else Shards(shards.folder.with_name(dataset))
    if seen.digest != digest:
        raise InputError(
            f"{seen.folder} has changed since the backbone was trained. "
            "Train the backbone again, and then its follow-ups."
        )
    return seen


def _check_settings(experiment: ZeroShotExperiment, backbone: ModelCard) -> None:
    """Weights may fit a model that they were not trained for, such as one with other radii."""
    then, now = parse_experiment(backbone.settings, backbone.name).model, experiment.model
    if changed := [key for key in then | now if then.get(key) != now.get(key)]:
        raise InputError(
            f"`model.{changed[0]}` has changed since {backbone.name} was trained. "
            f"Run `pointflow train {experiment.parent}` first."
        )


def _distinct(names: list[str], shards: Shards, key: str) -> list[str]:
    if len(classes := find_classes(names, shards, key)) == 1:
        raise InputError(f"The names in `{key}` all spell `{classes[0]}`. Add a second class.")
    return classes


def _lineage(project: Project, name: str) -> Iterator[ModelCard]:
    """The backbone as it was trained, and then its ancestors. params.yaml may have moved on."""
    card = ModelCard.read(project.model(name))
    yield card
    while parent := card.settings["from"]:
        child, card = card, ModelCard.read(project.model(parent))
        if card.digest != child.provenance["parent_hash"]:
            raise InputError(
                f"{child.name} started from an earlier {parent}, whose classes are no longer "
                f"known. Run `pointflow train {child.name}`."
            )
        yield card
    if folder := card.settings.get("start_from"):
        yield ModelCard.read(project.root / folder).model_copy(update={"name": folder})


def _check_shapes(seen_shards: Shards, seen: list[str], shards: Shards, unseen: list[str]) -> None:
    ours, theirs = (
        (each.manifest.facts.get("points"), each.manifest.features)
        for each in (shards, seen_shards)
    )
    if ours != theirs:
        raise InputError(
            f"The shapes of {shards.folder} and {seen_shards.folder} differ in their points and "
            f"features: {ours} and {theirs}. Give both datasets the same `points` and `normals`."
        )
    for where, classes, kind in ((seen_shards, seen, "seen"), (shards, unseen, "unseen")):
        if not len(rows_of(where, classes, "test")):
            raise InputError(f"{where.folder} has no test shapes of the {kind} classes. Add some.")


def _vectors(experiment: ZeroShotExperiment, classes: list[str], project: Project) -> Facts:
    for name in experiment.words.keys() - classes:
        raise InputError(f"`words` has `{name}`, which is not a class. {suggest(name, classes)}")
    words = [experiment.words.get(name, name) for name in classes]
    found = class_vectors(words, experiment.vectors, project.root)
    vectors, spellings = zip(*(found[word] for word in words), strict=True)
    owners: dict[bytes, str] = {}
    for name, vector in zip(classes, vectors, strict=True):
        if (other := owners.setdefault(vector.tobytes(), name)) != name:
            raise InputError(
                f"`{other}` and `{name}` have the same vector, so they are one class to the model. "
                "Give one of them another word under `words`, or leave it out."
            )
    return {
        "vectors": [vector.round(8).tolist() for vector in vectors],
        "spellings": dict(zip(classes, spellings, strict=True)),
        "files": {file: project.fingerprint(file) for file in experiment.files},  # for `plan`
    }
