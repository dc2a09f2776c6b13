import threading
from dataclasses import replace

import pytest
import safetensors.torch
import torch

from pointflow.config.tasks import parse_experiment
from pointflow.data.shards import Shards
from pointflow.errors import InputError
from pointflow.tasks.classification import Classification
from pointflow.training import loop
from pointflow.training.checkpoints import claim
from pointflow.training.events import Progress
from pointflow.training.jobs import TrainingJob, run_job
from pointflow.training.stopping import STOP, Stopped
from pointflow.training.team import Team
from tests.projects import TINY_MODELS, experiment


@pytest.fixture
def fit(ingested, tmp_path):
    shards = Shards(ingested / "data/shards/furniture")

    def fit(folder, notify=lambda event: None, kind=Classification, **keys):
        settings = parse_experiment(experiment(**keys), "e")
        task = kind(settings, kind.prepare(settings, shards))
        job = TrainingJob(task, shards, None, tmp_path / folder, "attempt")
        return run_job(job, Team(device=torch.device("cpu")), notify)

    return fit


def interrupt_at(seed, step):
    def notify(event):
        if isinstance(event, Progress) and (event.seed, event.done) == (seed, step):
            raise KeyboardInterrupt

    return notify


def outcome(trained):
    """The weights and the curves, without the timings."""
    return [
        (weights, [line.metrics | {"samples_per_s": 0} for line in run.history], run.facts)
        for run, weights in trained
    ]


@pytest.mark.parametrize("model", TINY_MODELS)
def test_every_model_learns(fit, model):
    [(run, _)] = fit("a", model=TINY_MODELS[model] | {"dropout": 0}, train={"epochs": 25})
    assert run.history[-1].metrics["loss"] < 0.6 * run.history[0].metrics["loss"]
    assert run.history[-1].metrics["validation/accuracy"] >= 3 / 9


@pytest.mark.parametrize(
    ("model", "train", "seconds", "resumes_at"),
    [
        ("pointnet", {"keep": "best"}, 600, 4),
        ("pointnet2", {"optimiser": "sgd", "accumulate": 2}, 0, 6),
        ("point_transformer", {"optimiser": "adam", "precision": "bfloat16"}, 0, 6),
    ],
)
def test_resumed_run_matches_unbroken_run(fit, monkeypatch, model, train, seconds, resumes_at):
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", seconds)
    keys = {"model": model, "train": train | {"epochs": 3}, "seeds": [3, 4]}
    with pytest.raises(KeyboardInterrupt):
        fit("broken", interrupt_at(seed=4, step=7), **keys)
    events = []
    resumed = fit("broken", events.append, **keys)
    steps = [(each.seed, each.done) for each in events if isinstance(each, Progress)]
    assert steps == [(3, 12)] + [(4, done) for done in range(resumes_at, 13)]
    assert outcome(resumed) == outcome(fit("unbroken", **keys))
    assert resumed[0][1] != resumed[1][1]


def test_keep_best_returns_the_weights_of_the_best_epoch(fit):
    scores = iter([0.1, 0.9, 0.5])

    class Scripted(Classification):
        def metrics(self, tally):
            return {"accuracy": next(scores)}

    constant = {"schedule": {"name": "constant"}}
    [(run, best)] = fit("a", kind=Scripted, train=constant | {"epochs": 3, "keep": "best"})
    [(_, second)] = fit("b", train=constant | {"epochs": 2})
    assert run.kept_epoch == 2 and best == second


def test_evaluate_settings_do_not_touch_training(fit):
    assert outcome(fit("a")) == outcome(fit("b", evaluate={"votes": 3, "batch": 2}))


def test_reading_losses_late_changes_nothing(fit, monkeypatch):
    prompt = fit("a")
    monkeypatch.setitem(loop.UNREAD_STEPS, "cpu", 2)
    assert outcome(fit("b")) == outcome(prompt)


@pytest.mark.parametrize("unread", [1, 16])
def test_a_diverging_run_stops_and_keeps_its_last_good_checkpoint(
    fit, tmp_path, monkeypatch, unread
):
    monkeypatch.setitem(loop.UNREAD_STEPS, "cpu", unread)
    calls, batches = iter(range(99)), []

    class Diverging(Classification):
        def batch(self, shards, samples, randoms):
            batches.append({shards[each]["name"] for each in samples})
            return super().batch(shards, samples, randoms)

        def loss(self, model, batch):
            if next(calls) == 5:
                batch.clouds.xyz.mul_(torch.inf)
            return super().loss(model, batch)

    with pytest.raises(InputError, match="not finite at step 6 of seed 0") as error:
        fit("a", kind=Diverging)
    assert str(error.value).endswith(f"samples: {', '.join(sorted(batches[5]))}.")
    saved = safetensors.torch.load_file(tmp_path / "a" / "seed-0.safetensors")
    assert all(tensor.isfinite().all() for tensor in saved.values())


def test_a_stop_in_validation_loses_no_step_and_skips_no_epoch(fit, monkeypatch):
    class Stopping(Classification):
        def tally(self, *arguments):
            monkeypatch.setattr(STOP, "asked", True)
            return super().tally(*arguments)

    with pytest.raises(Stopped):
        fit("a", kind=Stopping)
    monkeypatch.setattr(STOP, "asked", False)
    events = []
    assert outcome(fit("a", events.append)) == outcome(fit("b"))
    assert events[1] == Progress(0, 4, 8)


def test_running_out_of_memory_names_the_setting(fit):
    class Greedy(Classification):
        def loss(self, model, batch):
            torch.empty(2**60, dtype=torch.uint8)

    with pytest.raises(InputError, match=r"out of memory\. Lower train\.batch"):
        fit("a", kind=Greedy)


@pytest.mark.parametrize(
    "words", ["CUDA error: out of memory", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling"]
)
def test_so_does_a_gpu_that_fills_outside_torch_s_allocator(words):
    def job(team, notify):
        raise RuntimeError(words)

    with pytest.raises(InputError, match="The GPU has run out of memory"):
        run_job(job, Team(), print)


def resume_from_own_folder(team, job):
    with pytest.raises(InputError, match="different versions"):
        replace(job, checkpoints=job.checkpoints / str(team.rank))(team, lambda event: None)


def test_workers_that_find_different_checkpoints_stop(fit, ingested, tmp_path, on_two_workers):
    fit("0")
    settings, shards = (
        parse_experiment(experiment(), "e"),
        Shards(ingested / "data/shards/furniture"),
    )
    task = Classification(settings, Classification.prepare(settings, shards))
    on_two_workers(resume_from_own_folder, TrainingJob(task, shards, None, tmp_path, "attempt"))


def test_a_damaged_checkpoint_is_named(fit, tmp_path):
    fit("a")
    path = tmp_path / "a" / "seed-0.safetensors"
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"seed-0\.safetensors is damaged"):
        fit("a")


def test_an_attempt_keeps_its_name_until_it_succeeds_and_others_wait(tmp_path):
    folder, waiting, later = tmp_path / "key", threading.Event(), []

    def rival():
        with claim(folder, tmp_path / "lock", waiting.set) as attempt:
            later.append(attempt)

    with pytest.raises(KeyboardInterrupt), claim(folder, tmp_path / "lock", pytest.fail) as first:
        raise KeyboardInterrupt
    with claim(folder, tmp_path / "lock", pytest.fail) as second:
        (thread := threading.Thread(target=rival)).start()
        assert waiting.wait(30) and not later
    thread.join()
    assert first == second != later[0]
