"""Scores each seed of a trained experiment on the test split."""

from copy import deepcopy
from functools import reduce
from pathlib import Path
from statistics import fmean, stdev

from pointflow.config.experiments import Experiment
from pointflow.config.project import Project
from pointflow.data.shards import Shards
from pointflow.errors import InputError
from pointflow.records import THROUGHPUT, ModelCard, Results, SeedScores
from pointflow.report.curves import curves_table, learning_curves
from pointflow.report.drawing import draw
from pointflow.runtime.launch import launch, team_size
from pointflow.runtime.mlflow_mirror import Mirror
from pointflow.stages.display import progress_bar, say
from pointflow.storage import whole_folder, write_file, write_json
from pointflow.tasks.task import Tally, Task, merge
from pointflow.training.evaluation import EvaluationJob
from pointflow.training.events import Event, Progress
from pointflow.training.model_folder import SavedModel


def evaluate(project: Project, name: str) -> None:
    experiment: Experiment = project.params.find("experiments", name)
    saved = SavedModel.of(project, name)
    card, task = saved.card, saved.task(saved.card.runs[0])
    shards = Shards(project.shards / saved.experiment.dataset)
    if shards.digest != card.provenance["data_hash"]:
        raise InputError(
            f"{shards.folder} has changed since {name} was trained, so its test split may hold "
            f"training samples. Run `pointflow train {name}`."
        )
    samples = task.test_samples(shards)
    if not len(samples):
        raise InputError(f"{shards.folder} has no test samples. Add some, and ingest it again.")

    with progress_bar(f"Evaluating {name}") as bar:

        def notify(event: Event) -> None:
            if isinstance(event, Progress):
                bar.update(event.done, event.total, event.seed)

        workers = team_size(project, project.params.workers(experiment), most=len(samples))
        tallies = launch(project, EvaluationJob(saved, shards), workers, notify)

    pooled = reduce(merge, deepcopy(tallies))
    folder, results = project.runs / name, _results(task, card, tallies, pooled)
    _write_figures(folder / "figures", task, card, pooled)
    write_file(folder / "curves.csv", curves_table(card))
    results.write(folder)
    described = {"protocol": results.protocol, "generated_data": card.generated}
    spread = {"best": results.best, "deviation": results.deviation} if results.best else {}
    write_json(folder / "metrics.json", results.mean | spread | described)
    with Mirror(project) as mirror:
        mirror.show_outputs(folder, card, results)
    score = f"{task.headline} {results.mean[task.headline]:.1%}"
    scored = task.scored(pooled if task.pools_runs else tallies[0])
    say(f"{name}: {score} on {scored} of {card.data_caption}")


def _results(task: Task, card: ModelCard, tallies: list[Tally], pooled: Tally) -> Results:
    seeds = [
        SeedScores(
            run_id=run.id,
            metrics=task.metrics(tally) | {THROUGHPUT: run.throughput},
            per_class=task.per_class(tally),
            evaluations=task.evaluations(tally),
        )
        for run, tally in zip(card.runs, tallies, strict=True)
    ]
    values = {metric: [seed.metrics[metric] for seed in seeds] for metric in seeds[0].metrics}
    evaluations = [each for seed in seeds for each in seed.evaluations]
    repeated = evaluations[0] if evaluations else {}
    values |= {metric: [each[metric] for each in evaluations] for metric in repeated}
    if task.pools_runs:
        values |= {metric: [value] for metric, value in task.metrics(pooled).items()}
    return Results(
        headline=task.headline,
        protocol=task.protocol(),
        seeds=seeds,
        mean={metric: fmean(each) for metric, each in values.items()},
        deviation={metric: stdev(each) for metric, each in values.items() if len(each) > 1},
        best={metric: max(values[metric]) for metric in repeated if len(seeds) > 1},
    )


def _write_figures(target: Path, task: Task, card: ModelCard, pooled: Tally) -> None:
    seeds = f", over {len(card.runs)} seeds" if len(card.runs) > 1 else ""
    figures = {**task.figures(pooled), **learning_curves([card], task.headline)}
    with whole_folder(target) as folder:
        for name, figure in figures.items():
            svg = draw(figure, f"{card.name} on {card.data_caption}{seeds}")
            (folder / f"{name}.svg").write_bytes(svg.encode())
