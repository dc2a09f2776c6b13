"""Labels the user's own files with a saved model."""

from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from pointflow.config.components import users_modules
from pointflow.config.experiments import Workers
from pointflow.config.project import Project
from pointflow.data import formats
from pointflow.errors import InputError
from pointflow.prediction.files import Labeller, Work, files_of
from pointflow.prediction.inputs import Input, document_name, find_inputs
from pointflow.prediction.ledger import Ledger, Summary
from pointflow.runtime.parallel import parallel_map
from pointflow.runtime.process import keep_freed_memory
from pointflow.runtime.ray_map import Needs
from pointflow.stages.display import progress_bar, say
from pointflow.tasks.segmentation import Segmentation

_LISTED = 20  # files, after which only totals and faults are shown


def predict(
    project: Project | None,
    model: Path,
    paths: Sequence[Path],
    out: Path,
    seed: int | None = None,
    allow: Sequence[str] = (),
    workers: Workers = "auto",
    **options: Any,
) -> None:
    keep_freed_memory()
    if project:
        project.make_importable()
    labeller = Labeller(model, seed, tuple(allow), options)
    predictor = labeller.predictor
    if "confidence" in options and "threshold" in predictor.options:
        options["threshold"] = options.pop("confidence")
    predictor.check_options(options)
    inputs = _inputs(labeller, paths, out)

    # A follow-up with no epochs has its parent's weights, and differs only in its settings.
    recipe = [predictor.run.weights_sha256, predictor.card.settings, predictor.task.facts, options]
    ledger = Ledger(out, recipe, labeller.option_files.values())
    with FileLock(ledger.folder / "lock"):
        ledger.clear_workplaces()
        summaries = {item: found for item in inputs if (found := ledger.finished(item))}
        if summaries:
            say(f"Labelled already: {len(summaries):,} of {len(inputs):,}.")
        waiting = [item for item in inputs if item not in summaries]
        unsent = {item: fault for item in waiting if (fault := _fault_in_files(item))}
        waiting = [item for item in waiting if item not in unsent]
        try:
            outcomes = unsent | _label(project, labeller, ledger, waiting, workers)
        finally:
            ledger.clear_workplaces()
        summaries |= {item: each for item, each in outcomes.items() if isinstance(each, Summary)}
        if any(each.label for each in summaries.values()) and not ledger.write_table():
            say(f"Left {out / 'predictions.csv'} as it is, since it has your own edits.")

    if len(inputs) > 1 and summaries:
        totals = sum((Counter(each.counts) for each in summaries.values()), Counter())
        say(f"In all: {_listed(totals)}")
    if faults := [each for each in outcomes.values() if isinstance(each, str)]:
        heading = [f"{len(faults):,} of {len(inputs):,} inputs were not labelled."]
        raise InputError("\n".join(heading * (len(inputs) > 1) + faults))
    say(f"Labelled: {out / inputs[0].output if len(inputs) == 1 else out}")


def _inputs(labeller: Labeller, paths: Sequence[Path], out: Path) -> list[Input]:
    """Once it is clear that each one's output can hold the model's codes."""
    task = labeller.predictor.task
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Name a folder with --out.")
    name_output = formats.labelled_name if isinstance(task, Segmentation) else document_name
    inputs, skipped = find_inputs(paths, task.experiment.takes, out, name_output)
    if isinstance(task, Segmentation):
        for item in inputs:
            formats.check_codes(item.path, list(task.names))
    if skipped:
        say(f"Skipped {len(skipped):,} of other types, such as {skipped[0]}.")
    return inputs


def _fault_in_files(item: Input) -> str | None:
    """Found first, or it would stop all the others as they are sent to a cluster."""
    try:
        files_of(item.path)
    except InputError as error:
        return str(error)
    return None


def _label(
    project: Project | None,
    labeller: Labeller,
    ledger: Ledger,
    inputs: list[Input],
    workers: Workers,
) -> dict[Input, Summary | str]:
    works = [Work(item.path, ledger.workplace(item) / item.output.name) for item in inputs]
    sizes = [1 + item.path.stat().st_size for item in inputs]
    outcomes: dict[Input, Summary | str] = {}
    done, total = 0, sum(sizes)
    with progress_bar("Labelling") as bar:

        def on_progress(share: float) -> None:
            bar.update(done + int(share * sizes[len(outcomes)]), total)

        labeller = replace(labeller, on_progress=on_progress)
        needs, gpus = _needs(labeller), torch.cuda.device_count()
        results = parallel_map(project, labeller, works, sizes, workers, needs, gpus)
        with closing(results):
            for item, size, outcome in zip(inputs, sizes, results, strict=True):
                outcomes[item] = outcome
                bar.update(done := done + size, total)
                if isinstance(outcome, Summary):
                    ledger.accept(item, outcome)
                    _show(item, outcome, len(inputs))
    return outcomes


def _needs(labeller: Labeller) -> Needs:
    return Needs(
        reads=lambda work: files_of(work.source),
        common=[labeller.model, *labeller.option_files.values()],
        writes=lambda work: work.target.parent,
        modules=users_modules(labeller.predictor.task.experiment.model),
    )


def _show(item: Input, summary: Summary, among: int) -> None:
    if among <= _LISTED:
        sure = f" ({summary.confidence:.0%})" if summary.confidence else ""
        say(f"{item.path}: {summary.label + sure or _listed(Counter(summary.counts))}")
    for note in summary.notes:
        say(f"  {note}")


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.most_common()) or "nothing found"
