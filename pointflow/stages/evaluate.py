"""Scores each seed of a trained experiment on the test split."""

from copy import deepcopy
from functools import reduce
from pathlib import Path
from statistics import fmean, stdev

from pointflow.config.experiments import Experiment
from pointflow.config.project import Project
from pointflow.data.shards import Shards
from pointflow.errors import InputError
from pointflow.records import THROUGHPUT, Costs, Exhibits, ModelCard, Results, SeedScores
from pointflow.report.curves import curves_table, learning_curves
from pointflow.report.drawing import draw
from pointflow.report.exhibits import exhibits
from pointflow.runtime.launch import launch, team_size
from pointflow.runtime.tracking.mirror import Mirror
from pointflow.stages.display import progress_bar, say
from pointflow.storage import file_digest, whole_folder, write_file, write_json
from pointflow.tasks.figures import Figure
from pointflow.tasks.published import find_benchmark
from pointflow.tasks.task import Tally, Task, merge
from pointflow.training.evaluation import EvaluationJob, Tested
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
        tested = launch(project, EvaluationJob(saved, shards), workers, notify)

    tallies = [each.tally for each in tested]
    pooled = reduce(merge, deepcopy(tallies))
    folder, results = project.runs / name, _results(task, card, tallies, pooled)
    results.costs = _costs(task, card, tested)
    dataset = project.params.find("datasets", experiment.dataset)
    results.benchmark = find_benchmark(task.experiment, dataset, shards, card.facts["classes"])

    figures = task.figures(pooled)
    _write_figures(folder / "figures", {**figures, **learning_curves(card, task.headline)}, card)
    exhibits(figures.values(), task.examples(tallies[0], shards)).write(folder)
    results.exhibits_sha256 = file_digest(folder / Exhibits.file_name)
    write_file(folder / "curves.csv", curves_table(card))
    results.write(folder)
    described = {"protocol": results.protocol, "generated_data": card.generated}
    spread = {"best": results.best, "deviation": results.deviation} if results.best else {}
    costs = {"costs": results.costs.model_dump()}
    write_json(folder / "metrics.json", results.mean | spread | described | costs)
    with Mirror(project) as mirror:
        mirror.show_outputs(folder, card, results)
    score = f"{task.headline} {results.mean[task.headline]:.1%}"
    say(f"{name}: {score} on {results.scored} of {card.data_caption}")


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
        scored=task.scored(pooled if task.pools_runs else tallies[0]),
        settings=task.experiment.evaluate.resolved(),
        per_class=task.per_class(pooled) if task.pools_runs else {},
    )


def _costs(task: Task, card: ModelCard, tested: list[Tested]) -> Costs:
    return Costs(
        parameters=card.parameters,
        train_seconds=fmean(run.seconds for run in card.runs),
        inference_per_s=fmean(each.per_second for each in tested),
        inference_unit=task.unit,
        peak_memory_bytes=max(each.peak_bytes for each in tested),
        hardware=tested[0].hardware,
    )


def _write_figures(target: Path, figures: dict[str, Figure], card: ModelCard) -> None:
    seeds = f", over {len(card.runs)} seeds" if len(card.runs) > 1 else ""
    with whole_folder(target) as folder:
        for name, figure in figures.items():
            svg = draw(figure, f"{card.name} on {card.data_caption}{seeds}")
            (folder / f"{name}.svg").write_bytes(svg.encode())
