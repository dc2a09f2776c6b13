"""Trains each seed of an experiment, and writes its model folder."""

from pointflow.config.components import users_classes
from pointflow.config.experiments import Experiment
from pointflow.config.plans import train_plan
from pointflow.config.project import Project
from pointflow.data.shards import Shards
from pointflow.errors import InputError
from pointflow.records import ModelCard, Run
from pointflow.runtime.launch import launch, team_size
from pointflow.runtime.snapshots import provenance
from pointflow.runtime.tracking.mirror import Mirror
from pointflow.stages.display import progress_bar, say
from pointflow.storage import json_digest
from pointflow.tasks.task import Task
from pointflow.training.checkpoints import claim
from pointflow.training.events import Event
from pointflow.training.jobs import TrainingJob, initial_model, published_starts
from pointflow.training.model_folder import SavedModel, write_model


def train(project: Project, name: str) -> None:
    experiment: Experiment = project.params.find("experiments", name)
    shards = Shards(project.shards / experiment.dataset)
    parent = None
    if folder := project.starting_model(experiment):
        parent = SavedModel(folder, allow=users_classes(experiment.model))
    kind: type[Task] = experiment.implementation.load()
    task = kind(experiment, kind.prepare(experiment, shards))
    if parent:
        task = task.with_facts(task.kept_facts(parent.card.facts))
    workers = _workers(project, task, shards)

    inputs = {
        "data_hash": shards.digest,
        "source_hash": train_plan(experiment)["source"],
        **({"parent_hash": parent.digest} if parent else {}),
    }
    card = ModelCard(
        name=name,
        settings=experiment.resolved("evaluate", "workers"),
        facts=task.facts,
        generated=shards.manifest.generated,
        parameters=sum(each.numel() for each in initial_model(task, parent, 0).parameters()),
        provenance=inputs | provenance(project, name),
        runs=[],
    )
    # A rerun resumes only if nothing that decides the weights has changed.
    key = json_digest([card.settings, card.facts, inputs])[:16]
    checkpoints = project.checkpoints / name / key
    lock = project.locks / "checkpoints" / name / f"{key}.lock"
    remote = project.params.runtime.cluster
    published = published_starts(task, shards) if remote and not parent else {}
    shown: dict[int, int] = {}  # each seed's epochs: a job that restarts tells of them again

    with (
        claim(checkpoints, lock, lambda: say(f"Waiting for another training of {name}")) as attempt,
        Mirror(project) as mirror,
        progress_bar(f"Training {name}") as bar,
    ):

        def notify(event: Event) -> None:
            if isinstance(event, Run):
                mirror.show_progress(card, event)
                if len(event.history) > shown.get(event.seed, -1):
                    bar.show_run(event, experiment.train.epochs, task.headline)
                shown[event.seed] = len(event.history)
            else:
                bar.update(event.done, event.total, event.seed)

        job = TrainingJob(task, shards, parent, checkpoints, attempt, published)
        trained = launch(
            project, job, workers, notify, project.params.workers(experiment) == "auto"
        )
        write_model(project.model(name), card, trained)
        mirror.show_outputs(project.runs / name, ModelCard.read(project.model(name)))
    for run, _ in trained:
        if choices := task.with_facts(run.facts).choices():
            say(f"Seed {run.seed} chose {choices}")
    kept = ", ".join(f"seed {run.seed} at epoch {run.kept_epoch}" for run, _ in trained)
    say(f"Saved {project.model(name)}: {kept}")


def _workers(project: Project, task: Task, shards: Shards) -> int:
    """The team's size, once it is clear that the data has enough samples for it."""
    experiment, samples = task.experiment, len(task.split(shards)[0])
    if not experiment.train.epochs:
        return 1
    each = experiment.smallest_batch * experiment.train.accumulate
    most = min(experiment.most_workers, samples // each)
    workers = team_size(project, project.params.workers(experiment), most)
    if workers > most:
        raise InputError(
            f"{shards.folder} leaves {samples} samples to train on, and a step needs "
            f"{workers * each}. Add data, or lower `workers`, train.accumulate or train.validation."
        )
    return workers
